"""The table of a suite's reference figures, beside the run's own."""

from uqbench.drawing.cells import Cell, Column, Row, Table
from uqbench.drawing.text import listed, signed
from uqbench.questions.question import Measure
from uqbench.questions.tabulating import explained, mean_cell, number_cell
from uqbench.report.view import View
from uqbench.runs.analysis import sets_of
from uqbench.statistics.metric import GROUPS


def reference_table(view: View) -> Table:
    rows, measures = [], []
    for each in view.record.references:
        measure, against = Measure(each.metric, each.ood), view.ood_title(each.ood)
        if each.ood in GROUPS and each.ood not in view.record.ood:
            measure = view.over(each.metric, each.ood) or measure
            against = f"{each.ood} sets ({listed(sets_of(view.record, each.ood), 8) or 'none'})"
        measures.append(measure)
        ours = mean_cell(view, each.method, measure)
        gap = None if ours.value is None else ours.value - each.value
        cells = [
            Cell(f"{measure.title} against {against}" if each.ood else measure.title),
            ours,
            number_cell(each.value, measure),
            Cell() if gap is None else Cell(signed(gap), gap),
            Cell(each.source),
        ]
        rows.append(Row(each.method, cells, ["not run"] if gap is None else []))
    columns = [
        Column("metric", "Metric", numeric=False),
        Column("ours", "This run"),
        Column("reference", "Reference"),
        Column("difference", "Difference"),
        Column("source", "Source", numeric=False),
    ]
    notes = dict.fromkeys(f"{x.source}: {x.note}" for x in view.record.references if x.note)
    caption = "This run minus figures that were measured elsewhere, and have errors of their own."
    caption = " ".join([explained(caption, measures), *notes])
    return Table(
        "references", "Reference figures", caption, columns, rows, prominent=True, ranks=False
    )
