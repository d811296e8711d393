"""Runs on classifiers that were trained elsewhere."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
from uqbench.benchmarks.speed.report_scale import synthetic_run

from uqbench.messages.errors import BadInput
from uqbench.report import publish
from uqbench.report.view import View
from uqbench.runs.folder import load_run
from uqbench.runs.merging import merge
from uqbench.runs.record import UNHASHED, Problem
from uqbench.runs.run import COLUMNS


def given(*classifiers, labels="ab"):
    """A run whose seeds 0, 1, ... have the scores that `synthetic_run` gives these numbers."""
    run = synthetic_run({label: 1 + "abc".index(label) for label in labels}, classifiers, 30)
    seeds = {number: seed for seed, number in enumerate(classifiers)}
    run.curves = run.curves[:0]
    for table in (run.results, run.samples, run.losses, run.validation):
        table["seed"] = table["seed"].map(seeds)
    for score in run.record.scores:
        score.seed = seeds[score.seed]
    toy(run).classifiers = {seed: f"hash {number}" for number, seed in seeds.items()}
    toy(run).recipe = {}
    return run


def toy(run):
    return run.record.benchmarks["toy"]


def merged(*runs):
    return merge({Path(f"run{number}"): run for number, run in enumerate(runs)})


def seeds_of(run):
    return View(run, "toy").seeds


def test_each_classifier_gets_one_seed_in_every_table():
    second = given(8, 7)
    run, whole = merged(given(7), second, given(9), given(8, labels="b")), given(7, 9, 8)
    assert toy(run).classifiers == {0: "hash 7", 2: "hash 8", 1: "hash 9"}
    for table in (name for name, columns in COLUMNS.items() if "seed" in columns):
        found, expected = (
            sorted(getattr(each, table)[COLUMNS[table]].to_numpy().tolist(), key=lambda x: x[:3])
            for each in (run, whole)
        )
        assert repr(found) == repr(expected)  # NaN too
    assert sorted(map(repr, run.record.scores)) == sorted(map(repr, whole.record.scores))
    assert run.record.problems == []
    pd.testing.assert_frame_equal(second.results, given(8, 7).results)


def test_a_problem_follows_its_classifier():
    other = given(8)
    other.record.problems = [Problem(kind="chance", benchmark="toy", method="a", seed=0, reason="")]
    assert [problem.seed for problem in merged(given(7), other).record.problems] == [1]


def test_trained_and_given_networks_share_a_report_but_not_a_label():
    trained = synthetic_run({"c": 1}, [0, 1], 30)
    both = merged(given(7), trained)
    run = merged(given(8), both)
    assert seeds_of(run) == {"a": [0, 1], "b": [0, 1], "c": [0, 1]}
    assert run.results.query("method == 'c'")["value"].tolist() == trained.results["value"].tolist()
    assert View(run, "toy").tags("a") == ["given classifier"]
    for first in (trained, both):
        with pytest.raises(BadInput, match="one trained the networks of 'c'"):
            merged(first, given(7, labels="c"))


def format_1(folder, run):
    """As the first release stored a run on a checkpoint."""
    publish(run, folder)
    record = json.loads((folder / "run.json").read_bytes()) | {"format": 1}
    record["benchmarks"]["toy"].update(classifiers={}, recipe={"epochs": 20})
    record["provenance"][0]["suite"] = {"benchmarks": {"toy": {"checkpoint": "best.pt"}}}
    (folder / "run.json").write_text(json.dumps(record))
    return load_run(folder)


def test_checkpoints_of_format_1_are_told_apart_by_their_scores(tmp_path):
    one, other = format_1(tmp_path / "7", given(7)), format_1(tmp_path / "8", given(8))
    assert toy(one).classifiers[0].startswith(UNHASHED)
    assert seeds_of(merged(one, other, given(8))) == {"a": [0, 1], "b": [0, 1]}
    elsewhere = given(7)
    elsewhere.samples["uncertainty"] *= 1 + 1e-6
    assert seeds_of(merged(one, elsewhere)) == {"a": [0], "b": [0]}
    new_method = given(8, labels="c")
    new_method.samples["confidence"] = other.samples.query("method == 'a'")["confidence"].to_numpy()
    assert seeds_of(merged(one, other, new_method))["c"] == [1]


@pytest.mark.parametrize("classifiers", [[7], [7, 8]])
@pytest.mark.parametrize("timed", [False, True])
def test_the_report_does_not_speak_of_training(tmp_path, classifiers, timed):
    run = given(*classifiers)
    if not timed:
        run.results = run.results[~run.results["metric"].str.endswith("_seconds")]
        del toy(run).splits["train"]
    publish(run, tmp_path)
    page = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert re.findall(r".{0,20}train.{0,20}|about \d+ seeds", page, re.IGNORECASE) == []
    assert "checkpoints or models" in page
    assert ("| Fit |" in page) == timed
