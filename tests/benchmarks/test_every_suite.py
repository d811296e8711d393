"""A suite in benchmarks/ is tested because it is there."""

import pytest

from uqbench.experiment.configured import Labels
from uqbench.experiment.schema import built_in_suites, read_suite
from uqbench.plugins.registry import load_registry


@pytest.mark.parametrize("name", built_in_suites())
def test_each_label_stands_for_a_method_with_valid_options(name):
    suite, registry = read_suite(built_in_suites()[name]), load_registry()
    for benchmark in suite.benchmarks.values():
        labels = Labels(registry, [suite.options, benchmark.options], {})
        for label in [*(benchmark.methods or suite.methods or []), *benchmark.options]:
            assert labels.resolve(label).method.lower() in registry.methods
