"""The figures of what methods cost, and of how they trained."""

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from uqbench.drawing.sheet import PanelSize, Sheet, in_groups, line, logarithmic
from uqbench.drawing.text import shortened
from uqbench.report.view import PREDICT_SECONDS, TRAIN_SECONDS, View


def cost(view: View) -> Sheet | None:
    measure = view.headline
    quality, panels = "Mean " * measure.is_mean + measure.title, {}
    for title, seconds in (
        ("Fitting" if view.given else "Training", TRAIN_SECONDS),
        ("Scoring the ID test set", PREDICT_SECONDS),
    ):
        times = {
            label: time
            for label in view.methods
            if label in view.ranking(measure) and (time := view.mean(label, seconds))
        }
        if times:
            panels[title] = times
    if not panels:
        return None
    sheet = Sheet(
        len(panels), PanelSize(left=0.66, legend_rows=-(-max(map(len, panels.values())) // 2))
    )
    for title, times in panels.items():
        axes = sheet.panel(title, "Seconds", quality)
        entries = []
        for label, time in times.items():
            estimate, style = view.estimate(label, measure), view.styles[label]
            axes.plot(
                [time, time], [estimate.low, estimate.high], color=style.colour, lw=1, zorder=2
            )
            height = 3 + estimate.mean  # where markers overlap, the better method shows
            look = {"color": style.colour, "ms": 7, "mec": "white", "mew": 0.5, "zorder": height}
            entries.append((axes.plot(time, estimate.mean, style.marker, **look)[0], label))
        low, high = min(times.values()) / 1.3, max(times.values()) * 1.3
        logarithmic(axes, "x", low, high)
        axes.set_xlim(low, high)
        sheet.legend(axes, entries)
    return sheet


def training(view: View) -> Sheet | None:
    table = view.run.rows("curves", view.name)
    table = table[np.isfinite(table["value"].to_numpy(float))]
    panels = []
    for quantity, rows in table.groupby("quantity", observed=True, sort=False):
        curves = _distinct_curves(rows, view.methods)
        panels += (
            [(quantity, group, rows["value"]) for group in in_groups(curves)] if curves else []
        )
    if not panels:
        return None
    rows_needed = max(-(-len(group) // 2) for _, group, _ in panels)
    sheet = Sheet(len(panels), PanelSize(height=2.4, left=0.62, legend_rows=rows_needed))
    for quantity, group, values in panels:
        title = quantity.replace("_", " ").capitalize()
        axes = sheet.panel(title, "Epoch")
        entries = []
        for (first, *others), curve in group:
            style, epochs = view.styles[first], curve.index
            axes.fill_between(
                epochs, curve["min"], curve["max"], color=style.colour, alpha=0.14, lw=0
            )
            marker = style.marker if len(epochs) <= 10 else None
            name = f"{shortened(first, 11)} (+{len(others)})" if others else first
            entries.append((line(axes, epochs, curve["mean"], style, marker=marker, ms=3.5), name))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        if values.min() > 0 and values.max() > 20 * values.min():
            logarithmic(axes, "y", values.min(), values.max())
        sheet.legend(axes, entries)
    return sheet


def _distinct_curves(rows: pd.DataFrame, labels: list[str]) -> list[tuple[list[str], pd.DataFrame]]:
    """Each curve by epoch, with the methods that have exactly it."""
    distinct: dict[bytes, tuple[list[str], pd.DataFrame]] = {}
    for label in labels:
        if len(own := rows[rows["method"] == label]):
            curve = own.groupby("epoch")["value"].agg(["mean", "min", "max"])
            distinct.setdefault(curve.to_numpy().tobytes(), ([], curve))[0].append(label)
    return list(distinct.values())
