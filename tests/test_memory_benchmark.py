import pytest
from uqbench.benchmarks import memory


@pytest.mark.parametrize("name", memory.METHODS)
def test_a_small_measurement_counts_the_whole_process(name):
    peak, _ = memory.measure(name, count=200, width=8, classes=3)
    assert peak > 50e6  # torch alone is more, so this would catch kilobytes taken for bytes
