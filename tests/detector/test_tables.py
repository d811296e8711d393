"""A table with categories and missing values, from its file to a detector."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from uqbench import BadInput, load_detector, load_run

HERE = Path(__file__).parent
RUN = (
    "run --train {} --ood {} --out {} --label kind --ignore Batch --methods mahalanobis --epochs 30"
)


def parts(count, seed):
    """Only the finish tells two of the three kinds apart."""
    random, kinds = np.random.default_rng(seed), np.arange(count) % 3
    numbers = random.normal(3 * (kinds[:, None] == 0), size=(count, 5)).astype("f4")
    frame = pd.DataFrame(numbers, columns=["Mass g", "a", "b", "c", "d"])
    return frame.assign(
        d=frame["d"].mask(random.random(count) < 0.1),
        finish=np.array(["matt", "matt", "Gloss"])[kinds],
        line=random.choice(np.array([1, "B", "C", None]), count),
        wet=random.random(count) < 0.5,
        made=pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 9, count), "D"),
        batch=kinds,
        kind=kinds + 1.0,
    ).astype({"line": "string"})


def written(frame, path):
    if path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True, double_precision=15, date_format="iso")
    else:
        {".parquet": frame.to_parquet, ".xlsx": frame.to_excel}.get(path.suffix, frame.to_csv)(path)
    return path


@pytest.fixture(scope="module")
def folder(uqbench, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    train = written(parts(240, 0), folder / "parts.csv.gz")
    ood = written(parts(30, 1).assign(line="new").drop(columns="batch"), folder / "new.jsonl")
    (folder / "said").write_text(uqbench(RUN, train, ood, folder / "run"), "utf-8")
    uqbench("export {} --out {}", folder / "run", folder / "detector")
    return folder


def test_categories_are_learnt_and_a_new_one_is_novel(folder):
    results = load_run(folder / "run").results.groupby("metric")["value"].first()
    assert results["accuracy"] > 0.95 and results["auroc"] > 0.95


def test_the_report_and_the_terminal_say_how_each_column_was_taken(folder):
    notes = load_run(folder / "run").record.benchmarks["parts"].notes
    for words in (
        "'mass_g', 'a', 'b', 'c', 'wet' as numbers.",
        "'d' as numbers with gaps",
        "'finish' as categories: 'matt', 'gloss'.",
        "'made', for holding dates",
        "'batch', as asked",
        "training lacks: 30 in 'line'",
    ):
        assert words in " ".join(notes) and words in " ".join((folder / "said").read_text().split())


@pytest.mark.parametrize("suffix", [".parquet", ".jsonl", ".xlsx"])
def test_every_format_gives_the_same_scores(uqbench, folder, suffix, tmp_path):
    train = written(parts(240, 0), tmp_path / f"parts{suffix}")
    uqbench(RUN, train, folder / "new.jsonl", tmp_path / "run")
    ours, theirs = (load_run(each / "run") for each in (folder, tmp_path))
    assert ours.samples["uncertainty"].tolist() == theirs.samples["uncertainty"].tolist()


def test_a_detector_scores_files_frames_and_records_as_the_run_did(folder, assert_scores_match):
    detector, frame = load_detector(folder / "detector"), parts(240, 0)
    file = written(frame.iloc[:, ::-1], folder / "again.parquet")
    decisions = detector.predict(file)
    assert_scores_match(decisions, f"{file}:", folder / "run", "mahalanobis", "parts")
    rows = frame.rename(columns={"Mass g": "mass_g"})[detector.record.columns].to_numpy()
    one = detector.predict(frame[:1])
    assert one.equals(detector.predict(frame.iloc[0]))
    assert one.equals(detector.predict(frame.iloc[0].to_dict()))
    for form in (frame, frame[:9].to_dict("records"), rows[:9]):
        scores = detector.predict(form)["uncertainty"]
        np.testing.assert_allclose(scores, decisions["uncertainty"][: len(form)], 1e-4)
    with pytest.raises(BadInput, match="has no column 'line'"):
        detector.predict(frame.drop(columns="line"))


def test_a_new_gap_is_scored_but_a_row_of_gaps_is_rejected(folder):
    rows = parts(240, 0).iloc[[0] * 4].reset_index(drop=True).astype({"a": object})
    rows.loc[1, "a"], rows.loc[2, "a"] = None, "12 kg"
    rows.loc[3, ["Mass g", "a", "b", "c"]] = np.nan
    rows["wet"] = [True, True, True, None]
    decisions = load_detector(folder / "detector").predict(rows)
    assert decisions["prediction"].tolist()[:2] == ["1.0", "1.0"]
    assert decisions["reason"].tolist()[2:] == ["error", "empty"]
    assert "'12 kg' in the column 'a'" in decisions["error"][2]


def test_a_misspelt_column_to_ignore_is_an_error(uqbench, folder):
    paths = folder / "parts.csv.gz", folder / "new.jsonl", folder / "other"
    assert "'batch'" in uqbench(RUN.replace("Batch", "bach"), *paths, status=2)
    assert "both `label` and `ignore`" in uqbench(RUN.replace("Batch", "kind"), *paths, status=2)


@pytest.mark.slow
def test_the_script_serves_rows_as_predict_does(uqbench, folder, tmp_path):
    uqbench("export {} --onnx --out {}", folder / "run", tmp_path)
    rows = parts(20, 2).astype({"wet": object})
    rows.loc[:3, "line"], rows.loc[4, "finish"], rows.loc[5, "a"] = (
        ["new", "1.0", "NA", "B"],
        "MATT",
        None,
    )
    rows.loc[6, ["Mass g", "a", "b", "c", "wet"]] = np.nan
    command = [sys.executable, HERE.parents[1] / "examples/serve.py", tmp_path]
    output = subprocess.check_output([*command, file := written(rows, tmp_path / "rows.csv")])
    served = pd.DataFrame(map(json.loads, output.splitlines()))
    expected = load_detector(tmp_path).predict(file)
    assert {"", "uncertain", "empty"} == {*expected["reason"]}
    pd.testing.assert_frame_equal(served, expected[served.columns], rtol=1e-3)


def test_a_stored_detector_and_run_keep_their_scores(uqbench, tmp_path):
    stored = shutil.copytree(HERE / "format-3", tmp_path / "stored")
    expected = pd.read_csv(stored / "expected.csv").fillna({"reason": ""})
    found = load_detector(stored / "detector").predict(stored / "rows.csv")[expected.columns]
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-4, atol=1e-5)
    before = load_run(stored / "run").results
    uqbench("report {}", stored / "run")
    pd.testing.assert_frame_equal(load_run(stored / "run").results, before)
    assert "as categories" in (stored / "run/report.html").read_text("utf-8")


@pytest.mark.parametrize("release", ["format-1-methods", "format-2-methods"])
def test_an_earlier_detector_keeps_its_columns_and_refuses_a_gap(release, tmp_path):
    detector = load_detector(HERE / release / "softmax")
    rows = pd.read_csv(HERE / release / "features.csv").assign(site="new")
    rows.loc[0, detector.record.columns[0]] = np.nan
    expected = pd.read_csv(HERE / release / "softmax/expected.csv")["uncertainty"][1:]
    for form, error in ((rows, "NaN or infinite"), (written(rows, tmp_path / "a.csv"), "is empty")):
        decisions = detector.predict(form)
        assert error in decisions["error"][0]
        np.testing.assert_allclose(decisions["uncertainty"][1:], expected, 1e-4, 1e-5)
