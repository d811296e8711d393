"""A table for a paper: the reader chooses its rows, its columns and how figures are written."""

import os
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
from pydantic import BeforeValidator, Field

from uqbench.drawing.cells import Cell, Column, Row, Table
from uqbench.drawing.formats import csv_of_table, frame_of_table, latex_of_table, markdown_of_table
from uqbench.messages.errors import BadInput, unknown
from uqbench.messages.flags import Flag
from uqbench.messages.validation import AnyCase, Settings
from uqbench.questions import METRICS
from uqbench.questions.question import Measure
from uqbench.questions.tabulating import explained, number_cell
from uqbench.report.departures import departures_of
from uqbench.report.view import View
from uqbench.runs.run import Run
from uqbench.statistics.metric import GROUPS, TIMES
from uqbench.store.origin import Origin
from uqbench.store.overwriting import SingleFile

FORMATS = (".tex", ".md", ".csv")
_GROUP_TITLES = {"near": "Near OoD", "far": "Far OoD", "all": "Mean"}


def _with_commas(given: object) -> object:
    if not isinstance(given, str):
        return list(given) if isinstance(given, tuple) else given
    return [part.strip() for part in given.split(",") if part.strip()]


_ONE, _SEVERAL = Flag("A table for a paper"), Flag("A table for a paper", commas=True)
_Listed = Annotated[
    Annotated[list[str], Field(min_length=1)] | None, BeforeValidator(_with_commas), _SEVERAL
]


class TableOptions(Settings):
    """Each is a flag of `uqbench report` too."""

    layout: Annotated[Literal["openood"] | None, AnyCase, _ONE] = None
    """With openood, the table has the columns and figures of OpenOOD's."""
    benchmarks: _Listed = None
    """The benchmarks to set side by side. The default is all."""
    methods: _Listed = None
    """The methods, in the order of the rows."""
    metrics: Annotated[list[str], Field(min_length=1), BeforeValidator(_with_commas), _SEVERAL] = (
        Field(default_factory=lambda: ["accuracy", "auroc"])
    )
    """The metrics, in order. The default is accuracy and auroc."""
    sets: _Listed = None
    """The OoD sets, in order. near, far and all stand for their means."""
    names: dict[str, str] = Field(default_factory=dict)
    """What to call any method, set, metric or benchmark."""
    percent: Annotated[bool, _ONE] = False
    """Give shares in percent."""
    decimals: Annotated[Annotated[int, Field(ge=0, le=8)] | None, _ONE] = None
    """The number of digits after the point."""
    spread: Annotated[Literal["deviation", "interval", "none"] | None, AnyCase, _ONE] = None
    """What follows each mean: deviation (over seeds), interval or none. The default is the
    deviation, or with one seed the interval."""


_OPENOOD = {
    "metrics": ["fpr95_openood", "auroc", "accuracy"],
    "sets": ["near", "far"],
    "percent": True,
    "decimals": 2,
    "spread": "deviation",
}
_OPENOOD_NAMES = {"near": "Near-OOD", "far": "Far-OOD", "accuracy": "ID Acc."}


@dataclass(frozen=True)
class PaperTable:
    _table: Table

    def latex(self) -> str:
        """A `tabular` for booktabs, after comments that hold a caption."""
        return latex_of_table(self._table)

    def markdown(self) -> str:
        return markdown_of_table(self._table)

    def frame(self) -> pd.DataFrame:
        """The figures unrounded."""
        return frame_of_table(self._table)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """As LaTeX, Markdown or CSV, by the file's suffix.

        It replaces a table that uqbench wrote, and any other file only with `overwrite`.
        """
        table_file(path := Path(path).expanduser(), overwrite).write(self.content_of(path))

    def content_of(self, path: Path) -> bytes:
        if (suffix := require_format(path)) == ".csv":
            return csv_of_table(self._table)
        return (self.latex() if suffix == ".tex" else self.markdown()).encode()

    def __repr__(self) -> str:
        return self.markdown()

    _repr_markdown_ = markdown


def table_file(path: Path, overwrite: bool) -> SingleFile:
    # A table can be made again from its run, so one of any run may take its place.
    return SingleFile(path, [Origin.named("table")], overwrite, "--table")


def require_format(path: Path) -> str:
    if (suffix := path.suffix.lower()) not in FORMATS:
        raise BadInput(f"A table's file must end in {' or '.join(FORMATS)}, unlike {path}.")
    return suffix


def paper_table(run: Run, given: Mapping[str, Any]) -> PaperTable:
    options = TableOptions.parse(dict(given), "The table's options")
    if options.layout:
        options = TableOptions.parse(_OPENOOD | options.model_dump(exclude_unset=True), "")
    benchmarks = _known("benchmark", options.benchmarks, run.record.benchmarks)
    views = [view for name in benchmarks if (view := View(run, name)).methods]
    if not views:
        raise BadInput("The run has no results to put in a table.")
    labels = dict.fromkeys(label for view in views for label in view.methods)
    sets = dict.fromkeys([*(name for view in views for name in view.ood), *GROUPS])
    methods = _known("method", options.methods, labels)
    options.metrics = _known("metric", options.metrics, [*METRICS, *TIMES])
    options.sets = options.sets and _known("OoD set", options.sets, sets)
    nameable = [*labels, *sets, *METRICS, *TIMES, *run.record.benchmarks]
    renamed = _known("thing to rename:", [*options.names], nameable)
    options.names = (_OPENOOD_NAMES if options.layout else {}) | dict(
        zip(renamed, options.names.values(), strict=True)
    )
    if options.spread is None:
        several = any(len(view.seeds.get(x, ())) > 1 for view in views for x in methods)
        options.spread = "deviation" if several else "interval"
    columns = [(view, *each) for view in views for each in _columns(view, options, len(views) > 1)]
    _require_filled(columns, options)
    rows = [
        Row(
            options.names.get(label, label),
            [_cell(view, label, measure, options) for view, measure, _ in columns],
            [*dict.fromkeys(tag for view in views for tag in _warnings(view, label))],
            departures_of(label, views),
        )
        for label in methods
    ]
    caption = explained(_caption(options, views, methods), [measure for _, measure, _ in columns])
    return PaperTable(Table("paper", "", caption, [column for *_, column in columns], rows))


def _known(what: str, asked: Sequence[str] | None, valid: Collection[str]) -> list[str]:
    """As the run spells them, and all of them if none were asked for."""
    spelt = {name.lower(): name for name in valid} | {name: name for name in valid}
    for name in (name for name in asked or () if name.lower() not in spelt):
        raise unknown(what, name, valid)
    found = valid if asked is None else (spelt.get(x) or spelt[x.lower()] for x in asked)
    return list(dict.fromkeys(found))


def _columns(view: View, options: TableOptions, several: bool) -> list[tuple[Measure, Column]]:
    """Metrics keep their order, and those that need an OoD set come together, set by set."""
    names, found = options.names, []
    by_set = [x for x in options.metrics if x in METRICS and "ood" in METRICS[x].needs]
    top = names.get(view.name, view.name) if several else ""

    def add(measure: Measure, metric: str, group: str = "") -> None:
        arrow = measure.title[len(measure.title.rstrip(" ↑↓")) :]
        title = names[metric] + arrow if metric in names else measure.title
        name = " ".join(filter(None, [view.name * several, group, metric]))
        shown = view.ood_title(group) if group in view.ood else _GROUP_TITLES.get(group, "")
        if any(view.mean(label, measure) is not None for label in view.methods):
            found.append((measure, Column(name, title, names.get(group, shown), top)))

    for metric in options.metrics:
        if metric not in by_set:
            add(Measure(metric), metric)
        elif metric == by_set[0]:
            for group, each in ((x, y) for x in options.sets or view.ood for y in by_set):
                if group in view.ood:
                    add(Measure(each, group), each, group)
                elif group in GROUPS and (measure := view.over(each, group)):
                    add(measure, each, group)
    return found


def _require_filled(columns: list[tuple[View, Measure, Column]], options: TableOptions) -> None:
    names = [f" {column.name}" for *_, column in columns]
    against_sets = any("ood" in METRICS[x].needs for x in options.metrics if x in METRICS)
    for group in (options.sets or []) if against_sets else []:
        if group in GROUPS and not any(f" {group} " in name for name in names):
            raise BadInput(
                f"No OoD set of this run counts as {group}. List some under `near` and `far` when "
                "you run it, or choose other `sets`."
            )
    for metric in options.metrics:
        if not any(name.endswith(f" {metric}") for name in names):
            raise BadInput(f"This run has no figures for {metric}.")


def _cell(view: View, label: str, measure: Measure, options: TableOptions) -> Cell:
    if not (estimate := view.estimate(label, measure)) or not (metric := measure.declared):
        return number_cell(view.mean(label, measure), measure)
    scale = 100 if options.percent and metric.range == (0, 1) else 1
    decimals = (1 if scale > 1 else 3) if options.decimals is None else options.decimals

    def written(value: float) -> str:
        return f"{value:z.{decimals}f}".replace("-", "−")

    mean, low, high = (scale * x for x in (estimate.mean, estimate.low, estimate.high))
    cell = Cell(written(mean), mean, best=label in view.best(measure))
    values = [scale * value for value in view.values(label, measure).values()]
    if options.spread == "interval":
        return replace(cell, bounds=(low, high), beside=f"[{written(low)}, {written(high)}]")
    if options.spread == "deviation" and len(values) > 1:
        # OpenOOD divides by n, and not by n − 1.
        deviation = statistics.pstdev(values) if options.layout else statistics.stdev(values)
        return replace(cell, deviation=deviation, beside=f"± {written(deviation)}")
    return cell


def _warnings(view: View, label: str) -> list[str]:
    """What a paper must not leave unsaid."""
    tags = view.tags(label) if label in view.methods else []
    return [tag for tag in tags if tag.endswith(("not ranked", "outlier data"))]


def _caption(options: TableOptions, views: list[View], methods: list[str]) -> str:
    counts = sorted({len(view.seeds[x]) for view in views for x in methods if x in view.seeds})
    seeds = " to ".join(map(str, dict.fromkeys([counts[0], counts[-1]])))
    unit = "classifier" if all(view.given for view in views) else "seed"
    means = f"Means over {seeds} {unit}s" if counts[-1] > 1 else f"One {unit}"
    divisor = ", which divides by n as OpenOOD's does" if options.layout else ""
    spread = {
        "deviation": f", ± their standard deviation{divisor}" * (counts[-1] > 1),
        "interval": ", with 95% intervals",
    }.get(options.spread or "", "")
    left_out = any(label not in methods for view in views for label in view.methods)
    among = " of all the run's methods, some of which are not shown" if left_out else ""
    percent = " Shares are in percent." if options.percent else ""
    return f"{means}{spread}.{percent} Bold: could be the best{among}."
