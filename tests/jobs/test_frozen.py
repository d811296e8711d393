"""Heads on frozen features, here given as arrays, and cross-fitting."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import uqbench
from uqbench.inputs.subset import Subset
from uqbench.interface.dataset import Data

SUITE = """
    [benchmarks.own]
    train = "own.npz"
    ood = "other.npz"
    backbone = "identity"
"""


@pytest.fixture
def arrays(tmp_path):
    random, found = np.random.default_rng(0), {}
    for split, count in (("train", 90), ("val", 12), ("test", 30)):
        labels = found[f"{split}_labels"] = np.arange(count) % 3
        features = 40 * (random.normal(size=(count, 16)) + 2.5 * np.eye(16)[labels] + 1)
        found[f"{split}_features"] = features.astype("f4")
    np.savez(tmp_path / "own.npz", **found)
    np.savez(tmp_path / "other.npz", features=40 * random.normal(size=(20, 16)))
    for kind in ("features", "labels"):
        found[kind] = np.concatenate([found[f"val_{kind}"], found[f"train_{kind}"]])
    return found


def scores_of(run, method):
    return run.samples[(run.samples["method"] == method) & ~run.samples["is_ood"]]


def test_the_head_is_scikit_learns_regression_on_both_splits(bench, arrays):
    run = bench(SUITE, methods=["softmax", "ensemble"])
    length = np.sqrt(arrays["features"].var(axis=0).sum())
    theirs = LogisticRegression(C=25, tol=1e-8).fit(arrays["features"] / length, arrays["labels"])
    expected = theirs.predict_proba(arrays["test_features"] / length).max(axis=1)
    np.testing.assert_allclose(scores_of(run, "softmax")["confidence"], expected, atol=1e-3)
    assert np.abs(scores_of(run, "ensemble")["confidence"] - expected).max() > 0.01


def test_every_input_gets_a_score_from_a_fit_that_did_not_see_it(bench, arrays):
    run = bench(SUITE, methods=["knn"])
    bank = normalize(arrays["features"])
    nearest = cdist(normalize(arrays["test_features"]), bank).min(axis=1)
    np.testing.assert_allclose(scores_of(run, "knn")["uncertainty"], nearest, rtol=1e-4)
    assert run.validation["label"].tolist() == arrays["labels"].tolist()
    others = np.sort(cdist(bank, bank))[:, 1]
    held_out = run.validation["uncertainty"].to_numpy()
    assert (held_out > others - 1e-5).all() and np.isclose(held_out, others).mean() > 0.8
    assert run.record.benchmarks["own"].methods["knn"].cross_fitted


def test_a_method_that_needs_the_validation_split_never_trains_on_it(bench, arrays):
    mixed = bench(SUITE, methods=["softmax", "temperature"])
    apart = bench(SUITE + "validation_apart = true", methods=["softmax", "temperature"])
    for method, same in (("temperature", True), ("softmax", False)):
        ours, theirs = (scores_of(run, method)["uncertainty"] for run in (mixed, apart))
        assert np.array_equal(ours, theirs) == same
    assert apart.validation.groupby("method", observed=True).size().tolist() == [12, 12]


def test_a_recipe_is_followed_and_no_curve_shows_accuracy_on_fitted_inputs(bench, arrays):
    curves = bench(SUITE + "epochs = 2", methods=["softmax"]).curves
    assert curves[["epoch", "quantity"]].to_numpy().tolist() == [[1, "loss"], [2, "loss"]]


def test_test_inputs_decide_no_held_out_score(bench, arrays, tmp_path):
    before = bench(SUITE, methods=["blend"]).validation
    stored = dict(np.load(tmp_path / "own.npz"))
    np.savez(tmp_path / "own.npz", **stored | {"test_features": -stored["test_features"]})
    assert bench(SUITE, methods=["blend"], force=("blend",)).validation.equals(before)


def test_folds_cut_no_group_and_take_no_class_away():
    labels = np.array([0] * 40 + [1] * 4 + [2] * 2)
    groups = [str(row // 2) for row in range(46)]
    whole = Subset.whole("own", Data(np.zeros((46, 1)), labels, groups=groups), labelled=True)
    folds = whole.folds(10)
    assert sorted(np.concatenate([fold.rows for fold in folds])) == list(range(44))
    for fold in folds:
        rest = whole.without(fold)
        assert set(rest.labels) == {0, 1, 2} and not set(rest.groups) & set(fold.groups)


def test_all_methods_are_judged_on_the_same_held_out_inputs(bench, arrays, monkeypatch):
    for module in ("frozen", "cross_fitting"):
        monkeypatch.setattr(f"uqbench.sources.{module}.ENOUGH_HELD_OUT", 25)
    rows = bench(SUITE + "options.duq.recipe.epochs = 1", methods=["knn", "duq"]).validation
    ours, theirs = (rows.loc[rows["method"] == each, "index"].tolist() for each in ("knn", "duq"))
    assert ours == theirs and 25 <= len(ours) < 40


@pytest.mark.parametrize(("given", "neighbours"), [("", 1), ("options.knn.neighbours = 3", 3)])
def test_knn_takes_the_nearest_neighbour_unless_told_otherwise(bench, arrays, given, neighbours):
    record = bench(SUITE + given, methods=["knn"]).record.benchmarks["own"]
    assert record.methods["knn"].options["neighbours"] == neighbours


def test_a_head_learns_as_well_on_embeddings_of_length_one():
    random, labels = np.random.default_rng(0), np.arange(600) % 30
    rows = random.normal(size=(30, 64))[labels] + random.normal(size=(600, 64))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    losses = []
    for length in 1, 2:
        train = pd.DataFrame(length * rows).add_prefix("x").assign(label=labels)
        keys = {"backbone": "identity", "epochs": 10, "validation_apart": True}
        run = uqbench.compare(train=train, methods=["mc-dropout"], **keys)
        losses.append(run.results.query("metric == 'nll'")["value"].item())
    assert losses[0] == pytest.approx(losses[1], rel=1e-3) and losses[0] < 0.5
