from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from uqbench.benchmarks.speed.report_scale import synthetic_run

from uqbench.messages.errors import BadInput
from uqbench.runs.merging import merge
from uqbench.runs.record import Problem, SplitRecord


def merged(*runs):
    return merge({Path(f"run{number}"): run for number, run in enumerate(runs)})


def toy(run):
    return run.record.benchmarks["toy"]


def test_merging_gives_what_one_run_would_and_counts_no_seed_twice():
    whole = synthetic_run({"a": 1, "b": 2}, [0, 1, 2])
    parts = [({"a": 1}, [0, 1]), ({"a": 1, "b": 2}, [1, 2]), ({"b": 2}, [0])]
    run = merged(*(synthetic_run(*part) for part in parts))
    pd.testing.assert_frame_equal(run.intervals, whole.intervals)
    pd.testing.assert_frame_equal(run.comparisons, whole.comparisons)
    assert (len(run.results), len(run.record.scores)) == (len(whole.results), 6)
    assert run.record.problems == []


def test_ood_sets_in_another_order_are_still_paired_by_input():
    sets = {"x": 40, "y": 40}
    other = synthetic_run({"b": 2}, [0], 40, sets)
    order = np.r_[0:40, 80:120, 40:80]
    other.inputs, other.samples = other.inputs.iloc[order], other.samples.iloc[order]
    pd.testing.assert_frame_equal(
        merged(synthetic_run({"a": 1}, [0], 40, sets), other).comparisons,
        synthetic_run({"a": 1, "b": 2}, [0], 40, sets).comparisons,
    )


def test_different_benchmarks_sit_side_by_side():
    run = merged(synthetic_run({"a": 1}), synthetic_run({"a": 1}, count=50, benchmark="other"))
    assert run.inputs.groupby("benchmark").size().to_dict() == {"toy": 400, "other": 100}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda toy: setattr(toy.splits["test"], "digest", "x"), "test split .*another hash"),
        (lambda toy: setattr(toy.splits["train"], "count", 7), "train split .200 against 7"),
        (lambda toy: setattr(toy.ood["noise"], "digest", "x"), "noise set"),
        (lambda toy: toy.ood.clear(), "OoD sets"),
        (lambda toy: toy.classes.reverse(), "classes"),
        (lambda toy: toy.methods["a"].options.update(k=5), r"'a' .*options.k \(unset against 5"),
        (lambda toy: setattr(toy.methods["a"], "source", "edited"), "'a' differs in source"),
        (lambda toy: toy.recipe.update(epochs=99), "'a' differs in recipe.epochs"),
        (lambda toy: setattr(toy, "backbone", "vit"), "'a' differs in recipe.backbone"),
    ],
)
def test_a_conflict_is_refused_by_name(change, message):
    other = synthetic_run({"a": 1}, [5])
    change(toy(other))
    with pytest.raises(BadInput, match=f"run0 and run1.*{message}"):
        merged(synthetic_run({"a": 1}), other)


def test_edited_code_is_the_same_method_only_if_common_seeds_agree():
    def edited(separation, seeds):
        run = synthetic_run({"a": separation}, seeds, 20)
        toy(run).methods["a"].source = "edited"
        return run

    first = synthetic_run({"a": 1}, [0], 20)
    run = merged(first, edited(1, [2]), edited(1, [0, 1]))
    assert set(run.results["seed"]) == {0, 1, 2} and run.record.problems == []
    with pytest.raises(BadInput, match="differs in source"):
        merged(first, edited(2, [0, 1]))


def test_what_the_other_run_did_differently_is_shown():
    other = synthetic_run({"b": 2})
    toy(other).recipe["epochs"] = 99
    toy(other).ood["noise"].tuned_on = True
    toy(other).splits["validation_ood"] = SplitRecord(count=1, digest="only here")
    found = toy(merged(synthetic_run({"a": 1}), other))
    assert (found.methods["a"].recipe, found.methods["b"].recipe) == ({}, {"epochs": 99})
    assert found.ood["noise"].tuned_on


def test_a_repeated_seed_with_other_results_keeps_the_first_and_says_so():
    first = synthetic_run({"a": 1}, [0])
    run = merged(first, synthetic_run({"a": 3}, [0]))
    assert run.results["value"].tolist() == first.results["value"].tolist()
    assert [(each.kind, each.seed) for each in run.record.problems] == [("warning", 0)]


def test_a_failure_stands_unless_another_run_supplies_the_job():
    first = synthetic_run({"a": 1}, [0])
    first.record.problems = [
        Problem(kind="failed", benchmark="toy", method="a", seed=seed, reason="", log="logs/a")
        for seed in (1, 2)
    ]
    (problem,) = merged(first, synthetic_run({"a": 1}, [1])).record.problems
    assert (problem.seed, Path(problem.log)) == (2, Path("run0/logs/a"))
