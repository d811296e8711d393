"""What the manual of release 9d08882 showed keeps working. These lists may only grow."""

import pytest

import uqbench

NAMES = [
    "Backbone", "BadInput", "Batch", "Classifier", "Data", "DataUnavailable", "Dataset", "Method",
    "Model", "Outputs", "PostHoc", "Prediction", "Query", "Split", "Task", "data_folder",
    "entropy", "load_detector", "load_run", "log_probabilities", "metrics", "offline",
]  # fmt: skip


def test_every_public_name_imports():
    imported = {}
    exec("from uqbench import *", imported)
    assert [name for name in NAMES if name not in imported] == []


def test_the_metrics_give_what_the_manual_showed():
    metrics = uqbench.metrics
    scores = [0.1, 0.4], [0.3, 0.9]
    assert (metrics.auroc(*scores), metrics.fpr95(*scores)) == (0.75, 0.5)
    assert metrics.aupr_in(*scores) == metrics.aupr_out(*scores) == pytest.approx(5 / 6)
    assert metrics.aurc([0.1, 0.4], [True, False]) == 0.25
    assert metrics.ece([0.95, 1.0], [True, False], bins=15) == pytest.approx(0.475)
