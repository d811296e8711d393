"""A table, in a form that the page, the files and the terminal all print."""

from dataclasses import dataclass, field
from itertools import groupby

MISSING = "–"
MARK = "†"


@dataclass(frozen=True)
class Cell:
    text: str = MISSING
    value: float | None = None
    bounds: tuple[float, float] | None = None
    interval: str = ""
    remark: str = ""
    best: bool = False
    deviation: float | None = None
    beside: str = ""
    """What follows the number on its line, in a paper's table."""


@dataclass(frozen=True)
class Column:
    name: str
    """In the CSV."""
    title: str
    ood: str = ""
    distance: str = ""
    numeric: bool = True


@dataclass(frozen=True)
class Row:
    label: str
    cells: list[Cell]
    tags: list[str] = field(default_factory=list)
    departures: list[str] = field(default_factory=list)
    """How its method differs from its paper."""

    @property
    def mark(self) -> str:
        return MARK if self.departures else ""


@dataclass(frozen=True)
class Table:
    kind: str
    title: str
    caption: str
    columns: list[Column]
    rows: list[Row]
    heading: str = "Method"
    """What the rows' labels are."""
    prominent: bool = False
    """Whether the page may show it at once. Otherwise it is a click away."""
    ranks: bool = True
    """Whether its cells with an interval can be the best."""

    @property
    def footnotes(self) -> list[str]:
        """What the marks mean. Wherever the table is printed, they go with it."""
        marked = {row.label: row.departures for row in self.rows if row.departures}
        return [f"{MARK} {x} departs from its paper. {' '.join(own)}" for x, own in marked.items()]

    @property
    def spans(self) -> list[list[tuple[str, int]]]:
        """The header's rows above the columns' titles, as (text, columns covered)."""
        levels = [
            [("", each.distance) for each in self.columns],
            [(each.distance, each.ood) for each in self.columns],
        ]
        return [
            [(text, len(list(run))) for (_, text), run in groupby(level)]
            for level in levels
            if any(text for _, text in level)
        ]


def estimate_cell(mean: float, low: float, high: float, best: bool) -> Cell:
    text = f"{low:z.3f}{' to ' if low < 0 else '–'}{high:z.3f}"
    return Cell(f"{mean:z.3f}", mean, (low, high), text, best=best)
