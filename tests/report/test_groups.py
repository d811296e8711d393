"""Reports on near and far groups of OoD sets, as in OpenOOD."""

import pytest
from uqbench.benchmarks.speed.report_scale import synthetic_run

from uqbench.questions.question import Measure, of_sets
from uqbench.report.references import reference_table
from uqbench.report.tables import tables_of
from uqbench.report.terminal import print_summary
from uqbench.report.view import View
from uqbench.runs.record import ReferenceRecord

SETS = {"cifar100": "near", "tin": "near"}
SETS |= dict.fromkeys(["mnist", "svhn", "texture", "places365"], "far")


def grouped(sets=SETS):
    run = synthetic_run({"a": 1, "b": 2}, [0, 1], 60, dict.fromkeys(sets, 40))
    for name, distance in sets.items():
        run.record.benchmarks["toy"].ood[name].distance = distance
    return run


def mean(run, metric, sets):
    rows = run.results
    return rows[(rows["method"] == "a") & (rows["metric"] == metric) & rows["ood"].isin(sets)][
        "value"
    ].mean()


def test_each_group_has_a_mean_of_each_metric_with_its_interval():
    view = View(run := grouped(), "toy")
    for group in ("near", "far", "all"):
        sets = [name for name, distance in SETS.items() if group in (distance, "all")]
        for metric in (each for each in of_sets(ood=True) if each.better):
            found = view.estimate("a", Measure(f"mean_{metric.name}", group))
            assert found.mean == pytest.approx(mean(run, metric.name, sets))
            assert found.low < found.mean < found.high
    assert view.best(Measure("mean_fpr95_openood", "near"))[0] == "b"


def test_the_means_lead_the_report_and_the_terminal(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    first = tables_of(View(run := grouped(), "toy"))[0]
    assert {column.ood for column in first.columns} == {
        "", "Mean of near", "Mean of far", "Overall mean",
    }  # fmt: skip
    print_summary(run)
    printed = capsys.readouterr().out
    assert all(name in printed for name in SETS) and len(printed.splitlines()) < 70
    assert f"{mean(run, 'fpr95_openood', ['cifar100', 'tin']):.3f}" in printed
    assert "as OpenOOD does" in " ".join(printed.split())


def test_every_table_says_which_fpr95_it_shows():
    run = grouped()
    figure = {"source": "x", "method": "a", "ood": "tin", "value": 0.5}
    run.record.benchmarks["toy"].references = [ReferenceRecord(metric="fpr95_openood", **figure)]
    explained = {
        table.kind: ("ID as positive" in table.caption, "OoD as positive, as Open" in table.caption)
        for table in tables_of(View(run, "toy"))
        if "FPR95" in repr([table.columns, table.rows])
    }
    both = dict.fromkeys(["groups", "detection", "gaps", "seeds"], (True, True))
    assert explained == both | {"references": (False, True)}


@pytest.mark.parametrize(
    ("sets", "near"),
    [
        (SETS, ["cifar100", "tin"]),
        ({"x": "near", "y": "far"}, ["x"]),
        ({"x": "near", "y": "near"}, ["x", "y"]),
        ({"near": "far", "y": "near"}, ["near"]),
        ({"x": "far"}, []),
    ],
)
def test_a_reference_figure_for_a_group_stands_beside_its_mean(sets, near):
    run = grouped(sets)
    run.record.benchmarks["toy"].references = [
        ReferenceRecord(source="x", method="a", ood="near", metric="auroc", value=0.5)
    ]
    (row,) = reference_table(View(run, "toy")).rows
    assert row.cells[1].value == (pytest.approx(mean(run, "auroc", near)) if near else None)
    assert all(name in row.cells[0].text for name in near)
