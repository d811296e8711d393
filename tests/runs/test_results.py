import numpy as np
import pandas as pd
import pytest

from uqbench.runs.results import job_results

SAMPLES = pd.DataFrame(
    {
        "dataset": ["a", "a", "a", "a", "b"],
        "is_ood": [False, False, True, True, True],
        "index": [0, 1, 0, 1, 0],
        "label": [0, 1, -1, -1, -1],
        "prediction": [0, 0, 1, 1, 0],
        "uncertainty": [1.0, 3.0, 1.0, 3.0, 9.0],
    }
)
LOSSES = pd.DataFrame(
    {"index": [1, 0], "probability": [0.6, 0.9], "nll": [1.0, 0.2], "brier": [0.7, 0.1]}
)


def by_name(samples, losses):
    return {(ood, metric): value for ood, metric, value in job_results(samples, losses)}


def test_every_metric_has_its_value_from_paper():
    assert by_name(SAMPLES, LOSSES) == pytest.approx(
        {
            ("", "accuracy"): 0.5, ("", "aurc"): 0.25, ("", "ece"): 0.35,
            ("", "balanced_accuracy"): 0.5, ("", "nll"): 0.6, ("", "brier"): 0.4,
            ("", "error_auroc"): 1, ("", "augrc"): 0.25,
            ("a", "auroc"): 0.5, ("a", "aupr_in"): 0.5, ("a", "aupr_out"): 0.5, ("a", "fpr95"): 1,
            ("b", "auroc"): 1, ("b", "aupr_in"): 1, ("b", "aupr_out"): 1, ("b", "fpr95"): 0,
            ("a", "fpr95_openood"): 1, ("b", "fpr95_openood"): 0,
        }
    )  # fmt: skip


def test_scores_without_predictions_give_only_detection_metrics():
    assert {ood for ood, _ in by_name(SAMPLES.assign(prediction=-1), LOSSES[:0])} == {"a", "b"}


def test_a_nan_score_gives_no_number():
    with pytest.raises(ValueError, match="NaN"):
        job_results(SAMPLES.assign(uncertainty=[1, 2, 3, 4, np.nan]), LOSSES)
