import sys

import pytest

from uqbench import BadInput
from uqbench.networks.own_files import create

BODY = "nn.Sequential(nn.Linear(2, {}), nn.Linear({}, {}))"


@pytest.mark.parametrize(
    ("parameters", "hidden", "outputs"),
    [
        ("n", "8", "n"),
        ("n=10", "8", "n"),
        ("hidden=8, n_out=10", "hidden", "n_out"),
        ("hidden=8", "hidden", "5"),
        ("*, hidden=8, **rest", "hidden", "rest['num_classes']"),
        ("", "8", "5"),
    ],
)
def test_the_number_of_classes_goes_to_its_own_parameter(write, parameters, hidden, outputs):
    body = BODY.format(hidden, hidden, outputs)
    text = f"from torch import nn\ndef net({parameters}): return {body}"
    network = create(write("nets.py", text), "nets.py:net", 5)
    assert [layer.out_features for layer in network] == [8, 5]


def test_a_package_is_read_as_it_is_on_disk(write, tmp_path, monkeypatch):
    write("zoo/__init__.py", "")
    write("zoo/sizes.py", "WIDTH = 8")
    text = "from torch import nn\nfrom zoo.sizes import WIDTH\nnet = lambda n: nn.Linear(WIDTH, n)"
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        earlier = __import__("zoo.sizes").sizes
    write("zoo/sizes.py", "WIDTH = 16")
    assert create(write("zoo/nets.py", text), "nets.py:net", 5).in_features == 16
    assert sys.modules["zoo.sizes"] is earlier


def test_a_file_that_failed_at_import_can_be_mended_without_a_restart(write):
    with pytest.raises(BadInput, match="NameError"):
        create(write("nets.py", "net = nn.Linear"), "nets.py:net", 5)
    mended = write("nets.py", "from torch import nn\nnet = lambda n: nn.Linear(2, n)")
    assert create(mended, "nets.py:net", 5).out_features == 5
