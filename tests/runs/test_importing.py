from pathlib import Path

import pandas as pd
import pytest
from uqbench.benchmarks.speed.report_scale import synthetic_run

from uqbench.messages.errors import BadInput
from uqbench.runs.importing import imported_run
from uqbench.runs.merging import merge

LIKE = synthetic_run({"a": 1}, [0, 1], 20)
SCORES = LIKE.samples.astype({"dataset": str, "id": str, "benchmark": str})
NEEDED = SCORES[SCORES["seed"] == 0][["benchmark", "dataset", "id", "uncertainty"]]


@pytest.fixture
def load(tmp_path):
    def load(table, like=LIKE, **options):
        table.to_csv(tmp_path / "scores.csv", index=False, **options)
        return imported_run(tmp_path / "scores.csv", like, "theirs", "")

    return load


def values(run):
    return run.results.set_index(["seed", "ood", "metric"])["value"].to_dict()


def test_uncertainty_alone_in_any_order_gives_the_detection_metrics(load):
    expected = {key: value for key, value in values(LIKE).items() if key[:2] == (0, "noise")}
    assert values(load(NEEDED.sample(frac=1, random_state=0))) == expected
    assert values(load(NEEDED.rename(columns=str.upper), sep=";", decimal=",")) == expected
    assert values(load(NEEDED.replace({"toy": "Toy", "noise": "NOISE"}))) == expected


@pytest.mark.parametrize("by_name", [False, True])
def test_seeds_predictions_and_confidence_give_the_rest(load, by_name):
    table = SCORES
    if by_name:
        names = dict(enumerate(LIKE.record.benchmarks["toy"].classes))
        table = table.assign(predicted_class=table["prediction"].map(names), prediction="")
    absent = ("nll", "brier", "train_seconds", "predict_seconds")
    expected = {key: value for key, value in values(LIKE).items() if key[2] not in absent}
    assert values(load(table)) == pytest.approx(expected)


def test_numbers_that_name_classes_are_not_taken_for_their_positions(load):
    like = synthetic_run({"a": 1}, [0], 20)
    like.record.benchmarks["toy"].classes = ["2", "0", "1"]
    labels = like.inputs["label"].clip(0).to_numpy()
    assert values(load(NEEDED.assign(prediction=labels), like))[0, "", "accuracy"] == 1
    with pytest.raises(BadInput, match="seems to hold class names"):
        load(NEEDED.assign(prediction=(labels + 2) % 3), like)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (NEEDED[:-2], "missing 2 of the 40 .* 'image-18.png' of 'noise'"),
        (SCORES[:-1], "missing 1 of the 40 test inputs of 'toy', seed 1"),
        (pd.concat([NEEDED, NEEDED[3:4]]), "line 42: .*'image-3.png' of 'shapes' is scored twice"),
        (NEEDED.replace("image-1.png", "7"), "line 3: the id '7' of 'shapes' is no test input"),
        (NEEDED.replace("noise", "nose"), "line 22: .*Did you mean 'noise'"),
        (NEEDED.assign(benchmark="toys"), "Did you mean 'toy'"),
        (NEEDED.drop(columns="uncertainty"), "no column 'uncertainty'"),
        (NEEDED.assign(uncertainty=["nan", *range(39)]), "line 2: 'nan'"),
        (NEEDED.assign(seed=0.5), "'seed' is not a whole number"),
        (NEEDED.assign(prediction=3), "from 0 to 2"),
        (NEEDED.assign(prediction="star"), "Rename it to 'predicted_class'"),
        (NEEDED.assign(predicted_class="stars"), "Did you mean 'star'"),
        (NEEDED.assign(confidence=87), "probability from 0 to 1"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_with_its_line(load, table, message):
    with pytest.raises(BadInput, match=message):
        load(table)


def test_a_data_set_on_both_sides_needs_is_ood(load):
    like = synthetic_run({"a": 1}, [0], 20)
    for table in (like.inputs, like.samples):
        table["dataset"] = "noise"
    assert (
        values(load(like.samples, like))[0, "noise", "auroc"] == values(LIKE)[0, "noise", "auroc"]
    )
    with pytest.raises(BadInput, match="needs the column 'is_ood'"):
        load(like.samples.drop(columns="is_ood"), like)


def test_a_benchmark_left_out_is_reported_as_skipped(load):
    like = merge({Path("a"): LIKE, Path("b"): synthetic_run({"a": 1}, benchmark="other")})
    run = merge({Path("like"): like, Path("theirs"): load(NEEDED, like)})
    assert [(each.kind, each.benchmark) for each in run.record.problems] == [("skipped", "other")]


def test_two_imports_under_one_label_and_seed_must_agree(load):
    with pytest.raises(BadInput, match="different scores"):
        merge({Path("a"): load(NEEDED), Path("b"): load(NEEDED.assign(uncertainty=1))})


def with_classes(*names):
    like = synthetic_run({"a": 1}, [0], 20)
    like.record.benchmarks["toy"].classes = list(names)
    like.inputs["label"] = like.inputs["label"].clip(upper=len(names) - 1)
    return like


def test_the_probability_of_class_one_is_not_taken_for_a_confidence(load):
    table = pd.concat(
        NEEDED.assign(seed=seed, prediction=0, confidence=confidence)
        for seed, confidence in enumerate([0.5, 0.02])
    )
    run = load(table, with_classes("ok", "bent"))
    (problem,) = run.record.problems
    assert problem.kind == "warning"
    assert "line 42: the confidence 0.02 is under 1/2" in problem.reason
    assert {"accuracy", "ece"} & set(run.results["metric"]) == {"accuracy"}
    assert run.samples["confidence"].isna().all()


def test_a_rounded_third_is_a_confidence(load):
    run = load(NEEDED.assign(prediction=0, confidence=0.33))
    assert not run.record.problems
    assert "ece" in set(run.results["metric"])


@pytest.mark.parametrize(("names", "given"), [(("7", "007"), "7.0"), (("7.0", "007"), "7")])
def test_classes_and_ids_may_have_become_floats(load, names, given):
    like = with_classes(*names)
    like.inputs["id"] = like.inputs["index"].astype(str)
    table = like.inputs.assign(id=like.inputs["index"] * 1.0, uncertainty=1, predicted_class=given)
    samples = load(table, like).samples
    assert samples["prediction"][~samples["is_ood"]].tolist() == [0] * 20
