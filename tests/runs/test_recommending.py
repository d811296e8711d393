import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from uqbench.benchmarks.speed.report_scale import synthetic_run

from uqbench.runs.recommending import recommend
from uqbench.runs.record import IMPORTED, Problem


def run_of(separations, count=400, seconds=None):
    """The methods are equally accurate and, unless `seconds` says otherwise, equally quick."""
    run = synthetic_run(separations, [0], count)
    run.validation["prediction"] = (run.validation["index"] % 10 == 0).astype(int)
    timed = run.results["metric"] == "predict_seconds"
    run.results.loc[timed, "value"] = seconds or 1.0
    return run


def verdicts(run):
    return {label: each.verdict for label, each in recommend(run, "toy").candidates.items()}


def test_a_clearly_better_detector_wins_whatever_it_costs():
    run = run_of({"weak": 0.5, "strong": 2.5}, seconds=[1.0, 9.0])
    assert verdicts(run) == {"weak": "behind", "strong": "recommended"}


def test_a_gain_too_small_to_matter_is_not_worth_five_times_the_time():
    run = run_of({"dear": 5, "cheap": 4.5}, seconds=[5.0, 1.0])
    assert verdicts(run) == {"dear": "close, but slower", "cheap": "recommended"}
    assert recommend(run_of({"first": 4.5, "second": 5}), "toy").method == "first"


def test_better_detection_does_not_buy_lost_accuracy():
    run = run_of({"a": 1, "b": 1.5, "careless": 5})
    rows = run.validation
    rows.loc[(rows["method"] == "careless") & (rows["index"] % 40 == 1), "prediction"] = 1
    assert verdicts(run) == {"a": "behind", "b": "recommended", "careless": "less accurate"}


def test_imported_scores_and_a_method_at_chance_are_never_recommended():
    run = run_of({"imported": 5, "guessing": 5, "plain": 1})
    run.record.benchmarks["toy"].methods["imported"].source = IMPORTED
    run.record.problems = [Problem(kind="chance", benchmark="toy", method="guessing", reason="")]
    assert verdicts(run) == {"plain": "recommended"}


def test_the_figure_is_of_inputs_that_cannot_sway_the_choice():
    run = run_of({"a": 1, "b": 2})
    found = recommend(run, "toy")
    (unseen,) = found.unseen.values()
    rows = run.samples[run.samples["method"] == "b"].iloc[[*range(400), *unseen]]
    assert len(unseen) == 200
    assert found.auroc[0] == pytest.approx(roc_auc_score(rows["is_ood"], rows["uncertainty"]))
    run.samples.loc[unseen, "uncertainty"] = 99  # the first method's rows
    run.samples.loc[:399, "uncertainty"] = -99
    assert recommend(run, "toy").candidates == found.candidates


@pytest.mark.parametrize("with_validation", [True, False])
@pytest.mark.slow
def test_the_best_of_many_equal_methods_is_not_flattered(with_validation):
    gaps = []
    for trial in range(12):
        run = run_of({f"{trial}-{number}": 0 for number in range(8)}, count=16)
        run.samples["uncertainty"] = np.random.default_rng(trial).normal(size=len(run.samples))
        run.samples["prediction"] = run.samples["index"] % 3  # so that AUROC alone chooses
        run.validation = run.validation if with_validation else run.validation[:0]
        found = recommend(run, "toy")
        assert found.on_validation == with_validation
        gaps.append((found.candidates[found.method].auroc - 0.5, found.auroc[0] - 0.5))
    chose, reported = np.mean(gaps, axis=0)
    assert chose > 0.1 and abs(reported) < 0.08


def test_a_group_is_on_one_side():
    run = run_of({"a": 1, "b": 2}, count=40)
    run.inputs["group"] = [f"part {row // 8}" for row in range(80)]
    (unseen,) = recommend(run, "toy").unseen.values()
    assert run.inputs["group"].iloc[unseen].value_counts().tolist() == [8, 8, 8]


def test_equal_accuracy_on_few_inputs_is_no_proof_if_the_mistakes_differ():
    run = run_of({"a": 1, "b": 1.5, "c": 1, "other": 5})
    rows = run.validation
    rows.loc[rows["method"] == "other", "prediction"] = (rows["index"] % 10 == 1).astype(int)
    assert verdicts(run)["other"] == "less accurate"
