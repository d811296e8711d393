"""The suite keys that reuse other tables, and reference figures from the suite to the report."""

import io

import pandas as pd
import pytest

from uqbench.drawing.formats import csv_of_table
from uqbench.experiment.configured import Labels
from uqbench.experiment.schema import built_in_suites, read_suite
from uqbench.plugins.registry import load_registry
from uqbench.report.publishing import publish
from uqbench.report.tables import tables_of
from uqbench.report.view import View
from uqbench.runs.merging import merge

DIGITS = """
    [benchmarks.digits]
    train = "digits"
    backbone = "mlp"
    epochs = 3
"""
REFERENCES = """
    [[benchmarks.digits.references]]
    source = "A paper"
    note = "Its table 2."
    AUROC.Held-Out = { Softmax = 0.5, duq = 0.9 }
    nll.softmax = 2
"""


def test_a_label_starts_from_the_one_that_it_is_like(write):
    text = """
        [options]
        duq = { length_scale = 0.3, recipe.momentum = 0.5, tune.penalty_weight = [1, 2] }
        plain = { like = "DUQ", penalty_weight = 0 }
        slow = { like = "plain", recipe.learning_rate = 0.01 }
    """
    labels = Labels(load_registry(), [read_suite(write("s.toml", text + DIGITS)).options], {})
    slow = labels.resolve("slow")
    assert (slow.method, slow.grid) == ("duq", {})
    assert (slow.options["length_scale"], slow.options["penalty_weight"]) == (0.3, 0)
    assert slow.recipe == {"momentum": 0.5, "learning_rate": 0.01}
    assert labels.resolve("knn@slow").host == slow
    assert labels.resolve("duq").recipe == {"momentum": 0.5}


def test_included_benchmarks_keep_their_methods_and_seeds_unless_the_suite_sets_them(write):
    quick = read_suite(built_in_suites()["quick"])
    own = {
        name: (spec.seeds or quick.seeds, spec.methods or quick.methods)
        for name, spec in quick.benchmarks.items()
    }
    kept = read_suite(write("a.toml", "include = 'Quick'")).benchmarks
    assert {name: (spec.seeds, spec.methods) for name, spec in kept.items()} == own
    changed = read_suite(write("b.toml", "include = 'quick'\nseeds = 2\nmethods = 'knn'"))
    assert [(x.seeds, x.methods) for x in changed.benchmarks.values()] == [(2, ["knn"])] * len(own)


@pytest.mark.parametrize("name", built_in_suites())
def test_built_in_suites_have_no_top_level_options_which_include_would_drop(name):
    assert read_suite(built_in_suites()[name]).options == {}


def test_reference_figures_stand_beside_the_runs_with_the_difference(bench):
    run = bench(DIGITS + REFERENCES, methods=["softmax"])
    (table,) = (each for each in tables_of(View(run, "digits")) if each.kind == "references")
    rows = pd.read_csv(io.BytesIO(csv_of_table(table)))
    measured = run.results.set_index("metric")["value"]
    assert rows["method"].tolist() == ["softmax", "duq", "softmax"]
    assert rows["reference"].tolist() == [0.5, 0.9, 2]
    expected = [measured["auroc"] - 0.5, float("nan"), measured["nll"] - 2]
    assert rows["difference"].tolist() == pytest.approx(expected, nan_ok=True)
    assert rows["remarks"][1] == "not run"
    assert set(rows["source"]) == {"A paper"} and "A paper: Its table 2." in table.caption


def test_references_retrain_nothing_and_survive_a_merge(bench, tmp_path):
    plain = bench(DIGITS, methods=["softmax"])
    cited = bench(DIGITS + REFERENCES, methods=["softmax"])
    assert bench.jobs == []
    merged = merge({tmp_path / "a": plain, tmp_path / "b": cited, tmp_path / "c": cited})
    assert len(merged.record.benchmarks["digits"].references) == 3


@pytest.mark.slow
def test_every_page_shows_references_to_a_missing_set_or_label_as_not_run(bench, tmp_path):
    keys = """
    ood = ["photo-patches", "mnist"]
    references = { source = "x", auroc.mnist.softmax = 0.5, accuracy.duq = 0.9 }
    """
    run = bench("skip_missing_data = true" + DIGITS + keys, methods=["softmax"])
    publish(run, tmp_path / "report")
    for name in ("report.html", "report.md", "tables/digits-references.tex"):
        page = (tmp_path / "report" / name).read_text("utf-8")
        assert page.count("not run") == 2
