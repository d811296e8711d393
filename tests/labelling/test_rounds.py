"""Rounds of labelling through the engine: what a method may see, and what is cached."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import uqbench
from uqbench import BadInput
from uqbench.experiment.choosing import choose_recipe
from uqbench.experiment.schema import Benchmark
from uqbench.jobs import series
from uqbench.plugins.registry import load_registry
from uqbench.training.loop import Trainer

ALL = "validation_size = 0"
SPY = """
from uqbench import Selector

class Spy(Selector):
    name = "first"

    def choose_batch(self, pool, count):
        return list(range(count))
"""
OLD = """
from uqbench import PostHoc

class Far(PostHoc):
    name = "far"
    select = "a name of its own"

    def uncertainty(self, outputs):
        return outputs.features[:, 0]
"""


def picks(run, method, seed=0):
    rows = run.chosen[(run.chosen["method"] == method) & (run.chosen["seed"] == seed)]
    return rows["index"].tolist()


def failures(run):
    return [(x.method, x.reason) for x in run.record.problems if x.kind != "warning"]


@pytest.fixture
def fits(monkeypatch):
    """The method and the count of labels of each fit."""
    found, refitted = [], series.Refitted

    def counting(source, configured, seed, labelled):
        found.append((configured.name, len(labelled)))
        return refitted(source, configured, seed, labelled)

    monkeypatch.setattr(series, "Refitted", counting)
    return found


def test_all_start_alike_within_a_seed_and_none_asks_twice(active):
    methods = ["margin", "core-set", "badge", "typiclust", "power-bald"]
    run = active(methods, seeds=2)
    assert not failures(run) and [*run.record.benchmarks["rows"].methods] == ["random", *methods]
    for method in methods:
        for seed in (0, 1):
            own = picks(run, method, seed)
            assert own[:8] == picks(run, "random", seed)[:8] and len({*own}) == len(own) == 20
    assert picks(run, "random", 0)[:8] != picks(run, "random", 1)[:8]
    assert not len(run.results) and run.record.benchmarks["rows"].held_out == []


def test_a_round_is_a_logistic_regression_on_the_labels_so_far(active, blobs):
    run, train, test = active(["margin"], (16, 6, 1), ALL), blobs(120), blobs(80, seed=1)
    asked = picks(run, "margin")
    for count, row in zip(
        (16, 22), run.active.query("method == 'margin'").itertuples(), strict=True
    ):
        inputs, labels = train.iloc[asked[:count], :6], train["label"].iloc[asked[:count]]
        model = LogisticRegression(C=25 / inputs.var(ddof=0).sum(), tol=1e-9).fit(inputs, labels)
        probabilities = model.predict_proba(test.iloc[:, :6])
        assert (row.labels, row.accuracy) == (count, model.score(test.iloc[:, :6], test["label"]))
        assert row.nll == pytest.approx(log_loss(test["label"], probabilities), abs=1e-3)
        if count == 16:
            ordered = np.sort(model.predict_proba(train.iloc[:, :6]))
            gaps = pd.Series(ordered[:, -1] - ordered[:, -2]).drop(asked[:16])
            assert asked[16:] == gaps.nsmallest(6).index.tolist()


@pytest.mark.parametrize("keys", ["", "backbone = 'mlp'"])
def test_scrambling_the_labels_that_were_not_asked_for_changes_nothing(active, blobs, keys):
    methods, table = ["badge", "mahalanobis"], blobs(120)
    before = active(methods, keys=keys, max_steps=5)
    hidden = ~table.index.isin(before.chosen["id"].astype(int) - 1)
    table.loc[hidden, "label"] = np.random.default_rng(0).permutation(table["label"][hidden])
    assert (table["label"] != blobs(120)["label"]).sum() > 40
    after = active(methods, keys=keys, train=table, max_steps=5)
    pd.testing.assert_frame_equal(after.active, before.active)
    pd.testing.assert_frame_equal(after.chosen, before.chosen)


def test_the_order_of_the_pool_tells_nothing_of_the_classes(active, write):
    run = active(["first"], (8, 24, 1), ALL, plugins=[write("first.py", SPY)])
    assert {index // 30 for index in picks(run, "first")[8:]} == {0, 1, 2, 3}


def test_a_plugin_that_knows_nothing_of_labelling_asks_for_its_least_sure(active, write, blobs):
    asked = picks(active(["far"], (8, 6, 1), ALL, plugins=[write("far.py", OLD)]), "far")
    assert asked[8:] == blobs(120)["u"].drop(asked[:8]).nlargest(6).index.tolist()


def test_each_part_of_a_large_pool_is_scored_with_noise_of_its_own(active, write, blobs):
    noisy = OLD.replace("outputs.features[:, 0]", "torch.rand(()).expand(outputs.count)")
    noisy += """
    def choose_batch(self, pool, count):
        assert len(pool.prediction.uncertainty.unique()) == 3
        return torch.arange(count)
    """
    plugins = [write("far.py", "import torch" + noisy)]
    assert not failures(active(["far"], (8, 6, 1), ALL, blobs(2500), plugins=plugins))


def test_classes_without_a_label_share_what_the_rule_of_succession_leaves(active):
    run = active(["margin", "mahalanobis", "duq"], (1, 1, 3), ALL, max_steps=2)
    assert not failures(run) and np.isfinite(run.active["nll"]).all()
    first = run.active.query("labels == 1")
    # A quarter of the test set is of the one class, which keeps 1 − 3/5.
    assert first["accuracy"].tolist() == [0.25] * 4
    assert first["nll"].tolist() == pytest.approx(
        [-0.25 * np.log(2 / 5) - 0.75 * np.log(1 / 5)] * 4
    )
    assert 1 < run.active["classes"].max() <= 4


def test_the_whole_pool_can_be_labelled_and_no_more(active):
    assert sorted(picks(active(["typiclust"], (20, 50, 2), ALL), "typiclust")) == [*range(120)]
    with pytest.raises(BadInput, match=r"20 \+ 2 × 51 = 122 labels.*only 120"):
        active(["margin"], (20, 51, 2), ALL)


def test_more_rounds_or_another_method_cost_only_themselves(active, cache, fits):
    short = active(["margin"], (8, 6, 1))
    fits.clear()
    longer = active(["margin", "core-set"], (8, 6, 2))
    assert sorted(fits) == [*(("core-set", x) for x in (8, 14, 20)), ("margin", 20), ("random", 20)]
    assert picks(longer, "margin")[:14] == picks(short, "margin")
    fits.clear()
    active(["margin"], (8, 6, 1))
    assert fits == []
    active(["margin"], (8, 6, 1), force=("margin",))
    assert fits == [("margin", 8), ("margin", 14)]


@pytest.mark.parametrize(
    "change", [{"budget": (8, 5, 1)}, {"keys": "epochs = 100"}, {"max_steps": 3}]
)
def test_no_round_is_reused_for_another_budget_or_recipe(active, cache, fits, change):
    # 100 epochs are also the default for the whole split, but not for a part of it.
    active(["bald"], (8, 6, 1), max_steps=2)
    fits.clear()
    active(["bald"], **{"budget": (8, 6, 1), "max_steps": 2} | change)
    assert ("bald", 8) in fits


def test_a_killed_run_goes_on_from_its_last_round(active, cache, fits, monkeypatch, tmp_path):
    counting = series.Refitted

    def dying(source, configured, seed, labelled):
        if (configured.name, len(labelled)) == ("badge", 20):
            raise KeyboardInterrupt
        return counting(source, configured, seed, labelled)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(series, "Refitted", dying)
        active(["badge"])
    fits.clear()
    resumed = active(["badge"])
    assert fits == [("badge", 20)]
    monkeypatch.setenv("UQBENCH_CACHE", str(tmp_path / "another"))
    pd.testing.assert_frame_equal(resumed.active, active(["badge"]).active)


def test_few_labels_train_for_as_many_steps_as_many(active, cache, monkeypatch):
    steps = []
    monkeypatch.setattr(Trainer, "run", lambda self, *_: steps.append(self.steps))
    active(["random"], (8, 100, 1), f"backbone = 'mlp'\n{ALL}", max_steps=None)
    assert steps == [1200, 1200]
    assert choose_recipe(Benchmark(train="x"), 100, "").epoch_size == 0


def test_a_balanced_start_is_spread_over_the_classes_and_is_reported(active):
    run = active(["random"], (9, 6, 1), f"balanced_start = true\n{ALL}", seeds=3)
    starts = run.chosen.query("labels == 9").assign(label=lambda x: x["index"] // 30)
    assert starts.groupby(["seed", "label"]).size().sort_values().tolist() == [2] * 9 + [3] * 3
    assert run.record.benchmarks["rows"].first_labels == "balanced"


def test_stopping_early_counts_as_a_use_of_validation_labels(active):
    run = active(["margin"], keys="recipe.patience = 1")
    assert not failures(run) and {*run.active["validation_labels"]} == {12}
    skipped = active(["margin"], keys=f"recipe.patience = 1\n{ALL}")
    assert "no `validation` split" in dict(failures(skipped))["margin"]


def test_validation_labels_count_only_for_the_methods_that_read_them(active):
    used = active(["margin", "temperature"]).active.groupby("method")["validation_labels"].max()
    assert used.to_dict() == {"random": 0, "margin": 0, "temperature": 12}


def test_selectors_stay_out_of_the_other_questions(active, bench):
    run = active(["softmax", "margin"], keys="hold_out = ['d']")
    assert {*run.results["method"]} == {"softmax"}
    assert {*run.active["method"]} == {"random", "softmax", "margin"}
    without = bench("methods = ['margin']\n[benchmarks.rows]\ntrain = 'train.csv'")
    assert "only chooses inputs to label" in dict(failures(without))["margin"]


def test_a_slow_method_can_have_fewer_seeds(active):
    run = active(["margin"], (8, 6, 1), "seeds = 3\nfewer_seeds = { Margin = 2 }")
    assert run.active.groupby("method")["seed"].nunique().to_dict() == {"random": 3, "margin": 2}
    with pytest.raises(BadInput, match="margni"):
        active(["margin"], keys="fewer_seeds = { margni = 2 }")


def test_a_classifier_that_was_trained_elsewhere_is_refused():
    data = torch.randn(60, 4), torch.arange(60) % 3
    with pytest.raises(BadInput, match="uqbench cannot train it again"):
        uqbench.compare(torch.nn.Linear(4, 3), train=data, test=data, active=(4, 4, 1))


@pytest.mark.parametrize("budget", ["20,40", "0,40,9", "20,40,2.5", "a,b,c", "20,40,1001"])
def test_a_wrong_budget_is_named(budget):
    with pytest.raises(BadInput, match="active"):
        uqbench.run(train="digits", active=budget)


@pytest.mark.slow
@pytest.mark.parametrize("keys", ["", "fine_tune = true"])
def test_texts_work_frozen_and_fine_tuned(bench, intents, tiny_encoder, tmp_path, keys):
    intents(150).to_csv(tmp_path / "texts.csv", index=False)
    run = bench(
        f"""
        methods = ["badge", "bald", "layer-mahalanobis"]
        [benchmarks.texts]
        train = "texts.csv"
        backbone = "hf:{tiny_encoder}"
        active = {{ start = 6, batch = 15, rounds = 1 }}
        {keys}
        """,
        max_steps=60,
    )
    assert not failures(run) and len(run.chosen) == 4 * 21
    assert run.active.groupby("method")["accuracy"].max().min() > 0.8


@pytest.mark.slow(seconds=30)
def test_every_method_takes_part_on_images_with_classes_missing(bench):
    methods = [x for x in load_registry().methods if x != "nnguide"]  # which needs ten labels
    run = bench(
        f"""
        methods = {methods}
        [benchmarks.digits]
        train = "digits"
        auxiliary = "photo-patches"
        active = {{ start = 3, batch = 6, rounds = 1 }}
        """,
        max_steps=3,
    )
    assert not failures(run) and {*run.active["method"]} == {*methods}
    assert np.isfinite(run.active["nll"]).all() and run.active["classes"].max() < 10


@pytest.mark.slow
def test_workers_give_the_curves_of_one_process(active, cache, monkeypatch, tmp_path):
    run = partial(active, ["badge", "bald"], keys="recipe.max_steps = 20", max_steps=None, seeds=2)
    shared = run(workers=2, threads=1)
    monkeypatch.setenv("UQBENCH_CACHE", str(tmp_path / "another"))
    pd.testing.assert_frame_equal(shared.active, run().active)
    assert len(shared.active) == 18
