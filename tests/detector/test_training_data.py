from pathlib import Path

import pytest
import torch

from uqbench.detector.training_data import training_data_in
from uqbench.plugins.saved import SavedMethod

NETWORK = {"layer.weight": torch.zeros(128, 5), "head.weight": torch.zeros(3, 128)}


def named(fitted, count=1000, **buffers):
    saved = SavedMethod([], None, [NETWORK | buffers], fitted)
    return [*training_data_in(saved, (5,), {"train": count, "validation": 90}).per_input]


@pytest.mark.parametrize("counts", [{"train": 216, "validation": 24}, {}])
def test_of_the_released_methods_just_those_with_a_bank_are_named(counts):
    found = set()
    for file in (Path(__file__).parent / "format-2-methods").glob("*/method-*"):
        saved = SavedMethod.read(file)
        if training_data_in(saved, tuple(saved.architecture["shape"]), counts).per_input:
            found.add(file.parent.name)
    assert found == {"blend", "knn", "knn-on-duq", "nnguide"}


@pytest.mark.parametrize(
    "stored",
    [
        torch.zeros(1000, 7),
        torch.zeros(128, 1090),
        torch.zeros(1000),
        torch.zeros(40, 128).numpy(),
        torch.zeros(40, 5),
        [torch.zeros(128)] * 1000,
        [[0.0] * 5] * 100,
        {0: torch.zeros(700, 128), 1: torch.zeros(300, 128)},
    ],
    ids=["projected", "columns", "scores", "sample", "raw", "list", "numbers", "by class"],
)
def test_rows_are_found_however_a_plugin_keeps_them(stored):
    assert {name.partition(".")[0] for name in named({"kept": stored})} == {"kept"}


def test_as_many_inputs_as_features_are_told_from_a_covariance():
    fitted = {"bank": torch.zeros(128, 129), "covariance": torch.zeros(128, 128)}
    fitted |= {"means": torch.zeros(3, 128), "variances": torch.zeros(129, 3)}
    assert named(fitted, count=120) == ["bank"]
    assert named({"bank": torch.zeros(128, 128)}, count=128) == ["bank"]


def test_rows_in_a_networks_buffer_are_found():
    assert named({}, memory=torch.zeros(1000, 128)) == ["models.0.memory"]
