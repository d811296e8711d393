"""The statistics of learning curves, and their report."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import uqbench
from uqbench import BadInput
from uqbench.cli import app
from uqbench.questions.labelling.curves import CHOSEN, Curves
from uqbench.questions.labelling.rounds import Budget
from uqbench.report.answers import answers
from uqbench.report.findings import findings
from uqbench.report.tables import tables_of
from uqbench.report.view import View
from uqbench.runs.merging import merge


def curves_of(correct):
    """From each method's (seeds, points, inputs), at 10, 20, … labels."""
    _, points, inputs = correct["random"].shape
    rows = [
        (label, seed, 10 * (at + 1), np.packbits(own).tobytes())
        for label, each in correct.items()
        for (seed, at), own in zip(
            np.ndindex(each.shape[:2]), each.reshape(-1, inputs), strict=True
        )
    ]
    tables = {
        "active": pd.DataFrame(rows, columns=["method", "seed", "labels", "correct"]),
        "inputs": pd.DataFrame({"is_ood": False, "group": [""] * inputs}),
    }
    budget = Budget(start=10, batch=10, rounds=points - 1)
    return Curves(SimpleNamespace(active=budget, methods=[*correct]), tables.get, ())


def with_accuracies(*seeds):
    return np.arange(1000) < 1000 * np.array(seeds)[..., None]


def test_labels_needed_are_interpolated_and_must_keep_the_accuracy():
    curves = curves_of(
        {
            "random": with_accuracies([0.5, 0.6, 0.7, 0.8]),
            "quick": with_accuracies([0.5, 0.7, 0.9, 0.95]),
            "lucky": with_accuracies([0.5, 0.85, 0.7, 0.9]),
            "slow": with_accuracies([0.5, 0.6, 0.7, 0.75]),
        }
    )
    quick = curves.labels_needed("quick")
    assert quick.low < quick.mean == pytest.approx(25) and 25 < quick.high < 27
    assert curves.labels_needed("lucky").mean == pytest.approx(35)
    assert curves.labels_needed("slow") == (np.inf, np.inf, np.inf)
    assert curves.labels_needed("random") is None


def test_a_single_seed_rules_no_method_out(active):
    low, high = [0.5, 0.6], [0.5, 0.9]
    seeds = {"random": [low, low], "good": [high, high], "once": [low]}
    curves = curves_of({label: with_accuracies(*own) for label, own in seeds.items()})
    assert curves.best(CHOSEN) == ["good", "once"]
    said = " ".join(findings(View(active(["margin", "core-set"]), "rows")))
    assert "One seed settles nothing" in said and "against random" not in said


def test_further_questions_leave_the_curves_as_they_are_and_say_what_is_missing(active, tmp_path):
    alone, shifted = active(["margin"]), active(["softmax"], keys="shift = 'test.csv'")
    view = View(merged := merge({tmp_path / "a": shifted, tmp_path / "b": alone}), "rows")
    assert not merged.record.problems and view.took_part.keys() == {"random", "softmax", "margin"}
    assert not any("unfamiliar" in row.label for row in answers([view]).rows)
    (warning,) = active(["margin"], keys="shift = 'test.csv'").record.problems
    assert "go untested" in warning.reason


def test_a_gain_is_paired_on_the_seeds_and_the_inputs_that_both_have():
    random = with_accuracies([0.5, 0.50], [0.5, 0.70], [0.5, 0.60], [0.5, 0.1])
    other = with_accuracies([0.5, 0.55], [0.5, 0.76], [0.5, 0.67])
    gain = curves_of({"random": random, "other": other}).gain("other", -1)
    by_input = (other[:, 1] * 1.0 - random[:3, 1]).mean(axis=0)
    seeds = stats.t.ppf(0.975, 2) * stats.sem([0.05, 0.06, 0.07])
    half = np.hypot(seeds, stats.t.ppf(0.975, 999) * np.hypot(stats.sem(by_input), 1e-3))
    assert gain == pytest.approx((0.06, 0.06 - half, 0.06 + half))


def test_the_interval_of_a_gain_holds_the_truth_95_times_in_100():
    random, hits = np.random.default_rng(0), []
    for _ in range(200):
        ease, luck = random.normal(size=300), random.normal(0, 0.3, (2, 5, 1, 1))
        noise = random.normal(size=(2, 5, 3, 300)) + random.normal(size=(2, 1, 1, 300)) / 2
        gain = curves_of(dict(zip(["random", "same"], ease + luck + noise > 0, strict=True))).gain(
            "same", CHOSEN
        )
        hits.append(gain.low <= 0 <= gain.high)
    assert 0.92 <= np.mean(hits) < 1


def test_the_tables_tell_a_methods_choices_from_its_network(active):
    view = View(active(["bald", "random@bald", "ensemble", "temperature"], seeds=2), "rows")
    gains = tables_of(view)[0]
    rows = {
        x.label: dict(zip([c.name for c in gains.columns], x.cells, strict=True))
        for x in gains.rows
    }
    means = view.run.active.query("labels > 8").groupby("method")["accuracy"].mean()
    assert rows["bald"]["mean gain"].value == pytest.approx(means["bald"] - means["random"])
    assert rows["bald"]["own gain"].value == pytest.approx(means["bald"] - means["random@bald"])
    assert [x.label for x in gains.rows if x.tags] == ["bald", "random@bald", "ensemble"]
    said = " ".join(findings(view))
    assert "The gain of ensemble is partly that of another classifier" in said
    assert "temperature used 12 validation labels besides" in said


def test_runs_merge_by_method_and_seed_but_not_across_budgets(active, tmp_path):
    one, other = active(["margin"]), active(["core-set"], seeds=2)
    merged = merge({tmp_path / "one": one, tmp_path / "other": other})
    seeds = merged.active.groupby("method")["seed"].nunique().to_dict()
    assert seeds == {"random": 2, "margin": 1, "core-set": 2} and len(merged.active) == 5 * 3
    assert len(merged.chosen) == 5 * 20 and not merged.record.problems
    with pytest.raises(BadInput, match="budget of labels"):
        merge({tmp_path / "one": one, tmp_path / "other": active(["margin"], (8, 7, 2))})


@pytest.mark.parametrize("ood", ["", pytest.param("--ood ood.csv", marks=pytest.mark.slow)])
def test_the_command_writes_curves_that_open_again(blobs, tmp_path, monkeypatch, ood):
    monkeypatch.chdir(tmp_path)
    blobs(150).to_csv("rows.csv", index=False)
    (blobs(30, seed=2).iloc[:, :6] + 5).to_csv("ood.csv", index=False)
    flags = f"--train rows.csv --backbone identity --active 8,6,2 --methods softmax,margin {ood}"
    done = CliRunner().invoke(app, ["run", *flags.split(), "--out", "run"])
    assert done.exit_code == 0 and "Which inputs should be labelled next?" in done.output
    rows, run = pd.read_csv("run/active.csv"), uqbench.load_run("run")
    assert [*rows] == ["benchmark", "method", "seed", "labels", "metric", "value"]
    assert len(rows) == 3 * 3 * 2 and {*rows["metric"]} == {"accuracy", "nll"}
    mean = rows.query("method == 'margin' and metric == 'accuracy' and labels > 8")["value"].mean()
    assert run.table("labelling").set_index("method")["mean accuracy"]["margin"] == pytest.approx(
        mean
    )
    assert ("mean gain" in run.table()) != bool(ood)
    assert "--active 8,6,2" in run.record.provenance[0].command
    assert (tmp_path / "run/figures/rows-learning.pdf").stat().st_size
    assert "Learning curves" in (tmp_path / "run/report.html").read_text("utf-8")
    if ood:
        assert run.table("detection")["method"].tolist() == ["softmax"]
    refused = CliRunner().invoke(app, ["export", "run", "--method", "margin", "--out", "detector"])
    assert refused.exit_code == 2 and "no model to export" in refused.output
