"""A figure made of equal panels, each whole in itself.

Matplotlib loads with the first one, since every process imports the questions and few draw.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

from uqbench.drawing.styles import CURVES_PER_PANEL, Style
from uqbench.drawing.text import shortened

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

DPI = 200
LEGEND_ROW = 0.165
"""In inches, like every length here."""
_EDGE = 0.2
"""Room beside the outer panels for the label of a tick at the very end of an axis."""
GREY = "#59616b"
CONTEXT: dict[str, Any] = {"color": "#d3d7dc", "linewidth": 0.7, "zorder": 1}
"""For the curves of the methods that another panel names."""
CONTEXT_NOTE = " Any pale grey curves are the methods of the other panels."
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")

Item = TypeVar("Item")


@dataclass(frozen=True)
class PanelSize:
    """A panel's size, and the margins around its axes. Fixed, as measuring text is slow."""

    width: float = 3.5
    height: float = 2.8
    left: float = 0.58
    right: float = 0.14
    top: float = 0.32
    bottom: float = 0.5
    legend_rows: int = 0
    columns: int = 3


class Sheet:
    def __init__(self, count: int, cell: PanelSize, footer: float = 0) -> None:
        from uqbench.drawing.displayed import Displayed

        self.cell, self._footer = cell, footer
        rows = -(-count // cell.columns)
        self._columns = -(-count // rows)
        self._legend = cell.legend_rows * LEGEND_ROW + (0.08 if cell.legend_rows else 0)
        self._height = cell.height + self._legend
        size = (self._columns * cell.width + 2 * _EDGE, rows * self._height + footer)
        self.figure = Displayed(figsize=size, dpi=DPI)

    def panel(self, title: str, x: str = "", y: str = "") -> Axes:
        """The next panel."""
        cell = self.cell
        row, column = divmod(len(self.figure.axes), self._columns)
        left, top = column * cell.width, row * self._height
        width, height = cell.width - cell.left - cell.right, cell.height - cell.top - cell.bottom
        axes = self._axes(left + cell.left, top + cell.top, width, height)
        axes.set_title(shortened(title, int(width * 13)), loc="left", y=1)
        axes.set(xlabel=x, ylabel=shortened(y, int(height * 19)))
        axes.locator_params(nbins=5, steps=[1, 2, 2.5, 5, 10])
        return axes

    def footer(self, width: float) -> Axes:
        """A thin strip under all the panels, for a colour scale."""
        across, down = self.figure.get_size_inches()
        return self._axes(0.1, down - self._footer + 0.08, min(width, across - 0.6), 0.11)

    def legend(self, axes: Axes, entries: Sequence[tuple[Artist, str]]) -> None:
        """In two columns, in the strip under the panel."""
        cell = self.cell
        width, height = axes.get_position().size * self.figure.get_size_inches()
        anchor = ((cell.width / 2 - cell.left) / width, -(cell.bottom - 0.04) / height)
        handles = [handle for handle, _ in entries]
        legend = axes.legend(
            handles, ["."] * len(entries), loc="upper center", bbox_to_anchor=anchor, ncols=2
        )
        # Set afterwards, or Matplotlib would drop a label that starts with an underscore.
        for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
            text.set_text(shortened(label, 20))

    def _axes(self, left: float, top: float, width: float, height: float) -> Axes:
        across, down = self.figure.get_size_inches()
        return self.figure.add_axes(
            ((_EDGE + left) / across, 1 - (top + height) / down, width / across, height / down)
        )


def line(axes: Axes, x: Any, y: Any, style: Style, **options: Any) -> Line2D:
    if style.marks_curves and "marker" not in options:
        options |= {"marker": style.marker, "markevery": 0.3, "ms": 3}
    return axes.plot(x, y, color=style.colour, linestyle=(0, style.dashes), **options)[0]


def in_groups(items: Sequence[Item], most: int = CURVES_PER_PANEL) -> list[Sequence[Item]]:
    """Even groups, each few enough for one panel."""
    count = -(-len(items) // most)
    starts = [-(-group * len(items) // count) for group in range(count + 1)]
    return [items[start:end] for start, end in pairwise(starts)]


def curves_sheet(sets: int, groups: list[Sequence[str]], extra: int = 0) -> Sheet:
    """With a row for each set, if its methods take several panels."""
    columns = len(groups) if 1 < len(groups) <= 4 else 3
    legend_rows = -(-(len(groups[0]) + extra) // 2)
    return Sheet(sets * len(groups), PanelSize(legend_rows=legend_rows, columns=columns))


def logarithmic(axes: Axes, which: str, low: float, high: float) -> None:
    """A log scale for values from `low` to `high`, with few, plain ticks."""
    from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

    getattr(axes, f"set_{which}scale")("log")
    axis = getattr(axes, f"{which}axis")
    if high / low < 4:
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    elif high / low < 300:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 30 else (1, 3)))
    else:
        axis.set_major_locator(LogLocator(numticks=5))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: _tick(value, powers=high / low > 1e5)))


def _tick(value: float, powers: bool) -> str:
    if value <= 0 or (1e-3 <= value < 1e5 and not powers):
        return f"{value:g}"
    digits, exponent = f"{value:.2e}".split("e")
    factor = "" if float(digits) == 1 else f"{float(digits):g}×"
    return f"{factor}10{str(int(exponent)).translate(_SUPERSCRIPTS)}"
