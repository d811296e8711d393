import html
import io

import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image
from uqbench.benchmarks.speed.report_scale import synthetic_run

from uqbench.messages.errors import BadInput
from uqbench.report.notebook import ReportedRun, load_run
from uqbench.runs.merging import merge
from uqbench.runs.record import Problem, RunRecord
from uqbench.runs.run import COLUMNS, stacked


@pytest.fixture
def run():
    return ReportedRun.of(synthetic_run({"weak": 0.5, "strong": 3}, [0], 50))


def test_a_notebook_shows_the_main_table_with_labels_as_text(awkward, labels):
    run = load_run(awkward)
    page = run._repr_html_()
    assert "<b>" not in page and html.escape(labels[0]) in page
    assert all(f"{value:.3f}" in page for value in run.table()["accuracy"])
    assert "\x1b" not in repr(run)


def test_a_terminal_shows_the_leader_in_two_lines(run):
    _, line = repr(run).splitlines()
    assert line.startswith("  toy: With one seed, strong is the best, with the highest AUROC")


def test_a_run_without_results_shows_why():
    problem = Problem(kind="skipped", benchmark="toy", reason="No data.")
    record = RunRecord(name="empty", provenance=[], problems=[problem])
    run = ReportedRun(record, **{name: stacked([], COLUMNS[name]) for name in COLUMNS})
    assert "No data." in repr(run) and "No data." in run._repr_html_()
    with pytest.raises(BadInput, match="has none"):
        run.table()


def test_a_table_is_its_csv_file_with_the_labels_unchanged(awkward, labels):
    table = load_run(awkward).table("classification")
    written = pd.read_csv(next(awkward.glob("tables/*-classification.csv")))
    assert table["method"].tolist() == list(labels) and list(table) == list(written)
    pd.testing.assert_frame_equal(table.select_dtypes("number"), written.select_dtypes("number"))


def test_a_figure_displays_itself(run):
    figure = run.figure("rejection")
    assert isinstance(figure, Figure)
    named = [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    assert named == ["weak", "strong", "best possible"]
    assert len(Image.open(io.BytesIO(figure._repr_png_())).getcolors(10**6)) > 100


def test_what_the_run_lacks_is_refused_with_the_choices(run, tmp_path):
    two = merge({tmp_path: run, tmp_path / "b": synthetic_run({"a": 1}, benchmark="other")})
    for call, message in (
        (lambda: run.table("detektion"), "no table 'detektion'.*detection, .*gaps"),
        (lambda: run.figure("rejections"), "no figure 'rejections'.*rejection, maps"),
        (lambda: run.figure("maps"), "no data for the figure 'maps'"),
        (lambda: ReportedRun.of(two).table(), "Pass `benchmark`. Choose from: toy, other"),
    ):
        with pytest.raises(BadInput, match=message):
            call()
    assert ReportedRun.of(two).table(benchmark="other")["method"].tolist() == ["a"]


def test_a_saved_run_loads_again_with_its_report(run, tmp_path, monkeypatch):
    monkeypatch.setattr("uqbench.report.figures.draw", lambda view: [])
    run.save(str(tmp_path / "new" / "run"))
    pd.testing.assert_frame_equal(load_run(tmp_path / "new/run").table(), run.table())
    assert "strong is the best" in (tmp_path / "new/run/report.html").read_text(encoding="utf-8")
