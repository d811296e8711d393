import re
from pathlib import Path

import pytest
from uqbench.benchmarks.speed.report_scale import synthetic_run

from uqbench.report import fingerprints, publish
from uqbench.report.figures import CHARTS
from uqbench.runs.analysis import analyse
from uqbench.runs.folder import load_run
from uqbench.runs.merging import merge
from uqbench.runs.record import Problem, RunRecord
from uqbench.runs.run import COLUMNS, Run, stacked


@pytest.fixture
def work(monkeypatch):
    """The benchmarks that were analysed and drawn, in order."""
    done = []
    monkeypatch.setattr(
        "uqbench.runs.run.analyse",
        lambda name, *others: done.append(f"analyse {name}") or analyse(name, *others),
    )
    monkeypatch.setattr(
        "uqbench.report.figures.draw",
        lambda view: done.append(f"draw {view.name}") or [("roc.pdf", b"figure")],
    )
    return done


def run_of(**separations):
    return merge(
        {
            Path(name): synthetic_run({"a": 1, name: separation}, [0], 20, benchmark=name)
            for name, separation in separations.items()
        }
    )


def stamps(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_ino) for path in folder.rglob("*")}


def test_every_table_and_figure_is_written_in_each_format(awkward):
    def endings(subfolder):
        return {path.name.rpartition("-")[2] for path in (awkward / subfolder).iterdir()}

    manual = (Path(__file__).parents[2] / "docs/reports.md").read_text(encoding="utf-8")
    tables = re.findall(r"^\| `(\w+)` \|", manual.split("### Tables")[1].split("\n#")[0], re.M)
    tables.remove("groups")  # which takes three OoD sets
    assert endings("tables") == {f"{kind}.{x}" for kind in tables for x in ("csv", "md", "tex")}
    assert endings("figures") == {f"{kind}.{x}" for kind in CHARTS for x in ("pdf", "png")}


def test_an_unchanged_rerun_computes_nothing_and_touches_no_file(tmp_path, work):
    publish(run_of(one=2), tmp_path)
    publish(run_of(one=2, two=2), tmp_path)
    before = stamps(tmp_path)
    publish(run_of(one=2, two=2), tmp_path)
    publish(load_run(tmp_path), tmp_path)
    assert work == ["analyse one", "draw one", "analyse two", "draw two"]
    assert stamps(tmp_path) == before


def test_a_change_redoes_its_benchmark_alone(tmp_path, work):
    publish(run_of(one=2, two=2), tmp_path)
    work.clear()
    publish(run_of(one=2, two=3), tmp_path)
    assert work == ["analyse two", "draw two"]
    assert load_run(tmp_path).intervals.equals(run_of(one=2, two=3).intervals)


def test_a_lost_figure_a_new_problem_or_new_code_redraws(tmp_path, work, monkeypatch):
    run = run_of(one=2)
    publish(run, tmp_path)
    (tmp_path / "figures/one-roc.pdf").unlink()
    publish(run, tmp_path)
    run.record.problems = [Problem(kind="chance", benchmark="one", method="a", reason="")]
    publish(run, tmp_path)
    monkeypatch.setattr(fingerprints, "of_code", lambda: "edited")
    publish(run, tmp_path)
    assert (work.count("draw one"), work.count("analyse one")) == (4, 3)


@pytest.mark.parametrize("started", [False, True])
def test_a_run_without_results_still_says_why(tmp_path, started):
    problem = Problem(kind="failed", benchmark="toy", method="a", reason="Out of memory.")
    record = RunRecord(name="empty", provenance=[], problems=[problem], pending=["later"])
    if started:
        record.benchmarks = synthetic_run({"a": 1}).record.benchmarks
    publish(Run(record, **{name: stacked([], COLUMNS[name]) for name in COLUMNS}), tmp_path)
    for page in ("report.md", "report.html"):
        text = (tmp_path / page).read_text(encoding="utf-8")
        assert "Out of memory." in text and "later had not ended" in text
    run = load_run(tmp_path)
    assert run.intervals.empty and merge({tmp_path: run}).results.empty
