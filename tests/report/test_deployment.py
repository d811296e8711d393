import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, recall_score
from uqbench.benchmarks.speed.report_scale import synthetic_run

from uqbench.report.deployment import advice
from uqbench.report.notebook import ReportedRun
from uqbench.report.view import View


@pytest.fixture
def run():
    run = synthetic_run({"weak": 0, "strong": 3}, [0], 100)
    run.validation["prediction"] = 0  # as two rules on one classifier are equally accurate
    return ReportedRun.of(run)


def own_rows(run):
    return run.samples[(run.samples["method"] == "strong") & ~run.samples["is_ood"]]


def test_the_advice_names_the_method_its_reason_and_its_figure_on_unseen_inputs(run):
    view = View(run, "toy")
    assert run.recommended() == "strong"
    assert "strong, because it has the highest sum of accuracy and AUROC" in advice(view)
    assert f"AUROC {view.recommendation.auroc[0]:.3f} (" in advice(view)


def test_the_confusion_matrix_and_the_recalls_are_scikit_learns(run):
    table, pair = run.table("confusion"), (own_rows(run)["label"], own_rows(run)["prediction"])
    assert np.array_equal(table.filter(like="as "), confusion_matrix(*pair))
    np.testing.assert_allclose(table["recall"], recall_score(*pair, average=None))
    balanced = run.table("classification").set_index("method")["balanced_accuracy"]["strong"]
    assert balanced == pytest.approx(balanced_accuracy_score(*pair))


def test_many_classes_get_their_commonest_mistake_in_place_of_a_matrix(run, monkeypatch):
    monkeypatch.setattr("uqbench.report.deployment.MOST_IN_MATRIX", 2)
    table = run.table("confusion")
    assert table["mistake"].tolist() == np.roll(table["class"], -1).tolist()


def test_the_thresholds_are_those_that_50_held_out_inputs_can_promise(run):
    table = run.table("thresholds").set_index("keep")
    assert list(table.index) == ["0.8", "0.9", "0.95", "0.98"]
    held_out = np.sort(run.validation.query("method == 'strong'")["uncertainty"])
    np.testing.assert_allclose(table["threshold"], held_out[[40, 45, 48, 49]], rtol=2e-4)
    kept = own_rows(run)["uncertainty"] <= table.loc["0.9", "threshold"]
    assert table.loc["0.9", "id_kept"] == kept.mean()
