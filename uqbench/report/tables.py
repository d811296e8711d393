"""Which tables a benchmark has, and those of its results, costs and tuning."""

import math
from dataclasses import replace

from uqbench.drawing.cells import MISSING, Cell, Column, Row, Table
from uqbench.drawing.text import listed, settings
from uqbench.questions.question import Measure, of_sets
from uqbench.questions.tabulating import by_set, column_of, explained, means_table, number_cell
from uqbench.report import deployment
from uqbench.report.departures import departures_table, marked
from uqbench.report.gaps import gaps_table
from uqbench.report.references import reference_table
from uqbench.report.tuning import tuning_table
from uqbench.report.view import View
from uqbench.runs.analysis import sets_of
from uqbench.runs.record import IMPORTED, SHARED_GPU
from uqbench.statistics.metric import GROUPS


def tables_of(view: View) -> list[Table]:
    """The main one comes first."""
    tables = [_groups(view), detection(view), reference_table(view)] if view.methods else []
    for question in view.questions:
        shown = question.is_prominent(view)
        tables += [replace(x, prominent=x.prominent and shown) for x in question.tables(view)]
    tables += [build(view) for build in (_gaps, _seeds, _cost, tuning_table) if view.methods]
    tables += [departures_table(view), *(deployment.tables(view) if view.methods else [])]
    return [
        marked(table, view)
        for table in tables
        if any(cell.text != MISSING for row in table.rows for cell in row.cells)
    ]


def main_table(view: View) -> Table:
    if not view.methods:
        return tables_of(view)[0]
    return marked(groups if (groups := _groups(view)).rows else detection(view), view)


def detection(view: View) -> Table:
    return _results(view, "detection", "Results", _compared(view))


def _groups(view: View) -> Table:
    """With more than two OoD sets, their means lead the report."""
    if len(view.ood) <= 2 or not view.averages:
        return Table("groups", "", "", [], [])
    inside = [measure for measure in _compared(view) if not measure.ood]
    near_and_far = sum(len(sets_of(view.record, group)) for group in ("near", "far"))
    groups = ("near", "far") if near_and_far == len(view.averages["all"]) else GROUPS
    means = [view.over(x.name, group) for group in groups for x in of_sets(ood=True) if x.main]
    measures = [*inside, *dict.fromkeys(filter(None, [*means, view.headline]))]
    members = [
        f"{x.title()}: {listed(sets, 8)}." for x, sets in view.averages.items() if x in groups
    ]
    about = " ".join(["A mean weighs its OoD sets equally.", *members])
    return _results(view, "groups", "Means over OoD sets", measures, about)


def _results(view: View, kind: str, title: str, measures: list[Measure], about: str = "") -> Table:
    measures = [*measures, *view.times]
    single = [len(seeds) == 1 for seeds in view.seeds.values()]
    unit = "classifier" if view.given else "seed"
    if all(single):
        caption = (
            f"One {unit}, so the 95% intervals cover the test sets only, and the marks hold "
            f"for {'this classifier' if view.given else 'these trained models'}."
        )
    else:
        caption = f"Means over {unit}s, with 95% intervals that cover {unit}s and test sets."
        caption += f" A method with one {unit} has test-set intervals only." * any(single)
    if any(ood.tuned_on for ood in view.record.ood.values()):
        caption += " Options were chosen on a set marked as tuned on, so it is not ranked."
    table = means_table(view, kind, title, f"{about} {caption}".strip(), measures)
    for label in view.record.methods:
        if label not in view.methods and not view.record.methods[label].selects_only:
            tags = ["failed" if label in view.unranked else "skipped"]
            table.rows.append(Row(label, [Cell()] * len(measures), tags))
    return table


def _compared(view: View) -> list[Measure]:
    """The measures of the main table."""
    inside = [Measure(metric.name) for metric in of_sets(ood=False) if metric.main]
    return inside + by_set(view, [metric.name for metric in of_sets(ood=True) if metric.main])


def _gaps(view: View) -> Table:
    return gaps_table(view, _compared(view))


def _seeds(view: View) -> Table:
    measures = _compared(view)
    several = any(len(seeds) > 1 for seeds in view.seeds.values())
    rows = [
        Row(
            label,
            [Cell(str(seed), seed)]
            + [number_cell(view.values(label, measure).get(seed), measure) for measure in measures],
        )
        for label, seeds in view.seeds.items()
        for seed in seeds
        if several
    ]
    columns = [Column("seed", "Seed"), *(column_of(view, measure) for measure in measures)]
    caption = "Intervals assume that seeds scatter evenly. Look here for one that went wrong."
    return Table("seeds", "Single seeds", explained(caption, measures), columns, rows)


def _cost(view: View) -> Table:
    tried = view.run.rows("tuning", view.name).groupby("method", observed=True)["options"].nunique()
    measures = list(view.times)
    rows = []
    for label in view.methods:
        method = view.record.methods[label]
        count = int(tried.get(label, math.prod(map(len, method.grid.values()))))
        cells = [number_cell(view.mean(label, measure), measure) for measure in measures]
        cells.append(Cell() if method.source == IMPORTED else Cell(str(count), count))
        cells += [Cell(text or MISSING) for text in (method.cost, settings(method.recipe))]
        rows.append(Row(label, cells))
    columns = [
        *(column_of(view, measure) for measure in measures),
        Column("candidates", "Candidates"),
        Column("cost_class", "Cost class", numeric=False),
        Column("own_recipe", "Own recipe", numeric=False),
    ]
    first = "Train: all the training that one seed of the method needs, shared or not."
    caption = (
        f"{'Fit: the time to fit the method to one classifier.' if view.given else first} Predict: "
        "from inputs to scores, for the ID test set. Candidates: the settings that it got to try."
    )
    if len({each.hardware for each in view.run.record.provenance if each.hardware}) > 1:
        caption += " The merged runs used different hardware, so their times do not compare."
    if any(SHARED_GPU in each.hardware for each in view.run.record.provenance):
        caption += (
            " Workers shared a GPU, which lengthens the times unevenly. To compare them, run with "
            "one worker for each GPU and an empty cache."
        )
    return Table("cost", "Cost and budget", caption, columns, rows)
