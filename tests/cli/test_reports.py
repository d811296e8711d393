import io

import pandas as pd
import pytest
from uqbench.benchmarks.speed.report_scale import synthetic_run

from uqbench.cli.reports import import_scores, inputs, report
from uqbench.messages.errors import BadInput
from uqbench.report import publish
from uqbench.runs.folder import load_run


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.setattr("uqbench.report.figures.draw", lambda view: [])
    monkeypatch.chdir(tmp_path)
    run = synthetic_run({"mine": 1}, count=30)
    for table in (run.inputs, run.samples):
        table["id"] = [f"=A{index}" for index in table["index"]]
    publish(run, tmp_path / "mine")
    return tmp_path / "mine"


@pytest.fixture
def scores(mine, tmp_path, capsys):
    inputs(mine)
    listed = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert listed.loc[1, ["id", "class"]].tolist() == ["'=A1", "square"]
    listed.assign(uncertainty=listed["is_ood"] * 1.0).to_csv(tmp_path / "scores.csv")
    return tmp_path / "scores.csv"


def test_scores_from_elsewhere_are_listed_imported_and_merged(mine, scores, tmp_path, capsys):
    import_scores(scores, mine, "oracle", tmp_path / "theirs")
    report([mine, tmp_path / "theirs", mine])
    intervals = load_run("reports/merged").intervals.set_index(["method", "metric"])["mean"]
    assert intervals["oracle", "auroc"] == 1
    assert ("oracle", "accuracy") not in intervals
    assert "oracle has the highest AUROC" in capsys.readouterr().out


def test_a_single_run_is_reported_in_place(mine):
    page = (mine / "report.html").read_bytes()
    (mine / "report.html").unlink()
    report([mine])
    assert (mine / "report.html").read_bytes() == page


def test_no_command_replaces_the_run_or_the_scores_that_it_reads(mine, scores, tmp_path):
    import_scores(scores, mine, "oracle", tmp_path / "theirs")
    before = (mine / "run.json").read_bytes(), scores.read_bytes()
    for command in (
        lambda: report([mine, tmp_path / "theirs"], mine),
        lambda: import_scores(scores, mine, "mine", mine),
        lambda: import_scores(scores, tmp_path / "theirs", "oracle", mine),
        lambda: inputs(mine, scores),
    ):
        with pytest.raises(BadInput, match="another --out"):
            command()
    assert ((mine / "run.json").read_bytes(), scores.read_bytes()) == before


def test_a_misspelt_run_creates_no_folder(tmp_path):
    with pytest.raises(BadInput, match="not a uqbench run"):
        report([tmp_path / "typo"])
    assert not (tmp_path / "typo").exists()
