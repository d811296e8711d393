import numpy as np
import pandas as pd
import pytest
from uqbench.benchmarks.speed.report_scale import synthetic_run

from uqbench.runs.record import Problem


def test_every_result_but_the_times_has_an_interval_around_its_mean():
    run = synthetic_run({"a": 1, "b": 2}, ood={"x": 100, "y": 50})
    results = run.results[~run.results["metric"].str.endswith("_seconds")]
    expected = results.groupby(["method", "ood", "metric"])["value"].mean()
    found = run.intervals.set_index(["method", "ood", "metric"]).sort_index()
    pd.testing.assert_series_equal(found["mean"], expected, check_names=False)
    assert (found["low"] < found["mean"]).all() and (found["mean"] < found["high"]).all()


def test_an_infinite_loss_has_no_interval_and_spoils_no_other():
    run = synthetic_run({"a": 1, "b": 2}, [0], 20)
    run.losses.loc[0, "nll"] = np.inf
    assert run.intervals.query("metric == 'nll'")["method"].tolist() == ["b"]
    assert np.isfinite(run.comparisons[["low", "high"]]).all(axis=None)


def test_a_set_that_was_tuned_on_is_in_no_comparison_and_no_mean():
    run = synthetic_run({"a": 1, "b": 2}, ood={"x": 100, "y": 100, "tuned": 100})
    run.record.benchmarks["toy"].ood["tuned"].tuned_on = True
    assert set(run.comparisons["ood"]) == {"", "x", "y"}
    estimates = run.statistics_of("toy").estimates.set_index(["method", "ood", "metric"])["mean"]
    assert estimates["a", "all", "mean_auroc"] == pytest.approx(
        (estimates["a", "x", "auroc"] + estimates["a", "y", "auroc"]) / 2
    )
    assert ("a", "tuned", "auroc") in estimates


@pytest.mark.parametrize("kind", ["chance", "failed"])
def test_a_method_with_a_broken_seed_keeps_its_numbers_but_is_not_compared(kind):
    run = synthetic_run({"a": 1, "b": 2, "broken": 3})
    run.record.problems = [Problem(kind=kind, benchmark="toy", method="broken", seed=1, reason="")]
    assert set(run.comparisons["method"]) == {"a", "b"}
    assert "broken" in set(run.intervals["method"])


def test_inputs_that_fail_by_the_group_widen_the_interval():
    def width(grouped):
        run = synthetic_run({"a": 1}, [0])
        wrong = (run.samples["prediction"] != run.samples["label"]).to_numpy()
        if grouped:
            run.inputs["group"] = [f"{x}-{index % 4}" for index, x in enumerate(wrong)]
        accuracy = run.intervals.set_index("metric").loc["accuracy"]
        return accuracy["high"] - accuracy["low"]

    assert width(grouped=True) > 3 * width(grouped=False)


def test_scores_out_of_step_with_the_inputs_are_refused():
    run = synthetic_run({"a": 1}, [0])
    run.samples = run.samples.iloc[np.arange(len(run.samples))[::-1]]
    with pytest.raises(ValueError, match="do not match the inputs"):
        run.statistics_of("toy")
