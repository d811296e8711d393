"""Figures with one curve per method: rejection, risk, ROC and training."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from uqbench.report.sheet import GREY, PanelSize, Sheet, in_groups, line, logarithmic
from uqbench.report.styles import Style
from uqbench.report.text import shortened
from uqbench.report.view import View
from uqbench.statistics.metrics import accuracy_of_most_certain

REJECTED = np.linspace(0, 0.99, 199)
_ROC_STEPS = np.linspace(0, 2, 301)
_CONTEXT = {"color": "#d3d7dc", "linewidth": 0.7, "zorder": 1}
"""For the methods that another panel names."""


def rejection_curve(uncertainty: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """The accuracy of the rest, at each share in `REJECTED`."""
    return accuracy_of_most_certain(uncertainty, correct)[_kept(len(correct)) - 1]


def rejection_error(uncertainty: np.ndarray, correct: np.ndarray, is_ood: np.ndarray) -> np.ndarray:
    """The curve's standard error over test sets with as many ID and OoD inputs as this one."""
    kept = _kept(len(correct))
    right, outside = (rejection_curve(uncertainty, each) * kept for each in (correct, is_ood))
    # An input that is kept displaces one at the threshold, which is right with this chance.
    steps = np.arange(len(kept))
    before, after = np.maximum(steps - 6, 0), np.minimum(steps + 6, steps[-1])
    marginal = (right[before] - right[after]) / np.maximum(kept[before] - kept[after], 1)
    variance = right * (1 - marginal) ** 2 + (kept - right) * marginal**2
    variance -= (right - marginal * (kept - outside)) ** 2 / (~is_ood).sum()
    variance -= (marginal * outside) ** 2 / max(is_ood.sum(), 1)
    return np.sqrt(np.maximum(variance, 0)) / kept


def _kept(count: int) -> np.ndarray:
    return np.maximum(np.round((1 - REJECTED) * count).astype(int), 1)


def roc_curve(inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """(2, steps) The shares of OoD and of ID inputs accepted, at even steps of their sum.

    Such steps follow ties and steep parts alike, and a mean of these curves has the mean AUROC.
    """
    thresholds = np.unique(np.concatenate([inside, outside]))
    shares = [
        np.append(0, np.searchsorted(np.sort(side), thresholds, "right") / len(side))
        for side in (outside, inside)
    ]
    return np.stack([np.interp(_ROC_STEPS, shares[0] + shares[1], share) for share in shares])


def rejection(view: View, styles: dict[str, Style]) -> Sheet | None:
    scores = view.scores
    correct = {
        label: x.inside["correct"] for label, x in scores.methods.items() if "correct" in x.inside
    }
    if not correct:
        return None
    sets = {f"Against {view.ood_title(name)}": scores.outside[name] for name in view.ood}
    sets = sets or {"ID inputs alone": np.array([], int)}
    groups = in_groups([label for label in view.ordered if label in correct])
    sheet = _sheet(len(sets), groups, extra=1)
    for title, outside in sets.items():
        pool, wrong = np.concatenate([scores.inside, outside]), np.zeros(len(outside), bool)
        curves = {
            label: np.stack(
                [
                    rejection_curve(uncertainty[pool], np.concatenate([right, wrong]))
                    for uncertainty, right in zip(
                        scores.methods[label].uncertainty, by_seed, strict=True
                    )
                ]
            )
            for label, by_seed in correct.items()
        }
        best = np.minimum(1, len(scores.inside) / len(pool) / (1 - REJECTED))
        floor = min(curve.min() for curve in curves.values())
        margin = max(0.04 * (1 - floor), 0.002)
        for group in groups:
            axes = sheet.panel(title, "Share rejected", "Accuracy of the rest")
            entries = []
            for label, curve in curves.items():
                mean = curve.mean(axis=0)
                if label not in group:
                    axes.plot(REJECTED, mean, **_CONTEXT)  # type: ignore[arg-type]
                    continue
                error = 1.96 * rejection_error(
                    scores.methods[label].uncertainty[0, pool],
                    np.concatenate([correct[label][0], wrong]),
                    np.arange(len(pool)) >= len(scores.inside),
                )
                band = np.clip([curve.min(axis=0) - error, curve.max(axis=0) + error], 0, 1)
                axes.fill_between(REJECTED, *band, color=styles[label].colour, alpha=0.14, lw=0)
                entries.append((line(axes, REJECTED, mean, styles[label]), label))
            limit = axes.plot(REJECTED, best, color="black", linewidth=0.8, zorder=1.5)[0]
            axes.set(xlim=(0, 1), ylim=(floor - margin, 1 + margin))
            sheet.legend(axes, [*entries, (limit, "best possible")])
    return sheet


def risk(view: View, styles: dict[str, Style]) -> Sheet | None:
    scores = view.scores
    curves = {
        label: 1
        - np.mean([*map(rejection_curve, x.uncertainty[:, scores.inside], correct)], axis=0)
        for label in view.ordered
        if (correct := (x := scores.methods[label]).inside.get("correct")) is not None
    }
    if not curves or not view.ood:  # where it would be the rejection curve again
        return None
    groups = in_groups(list(curves))
    sheet, top = _sheet(1, groups), max(curve[:-10].max() for curve in curves.values())
    for group in groups:
        axes = sheet.panel("ID test set", "Share accepted", "Error rate of those")
        for label in (label for label in curves if label not in group):
            axes.plot(1 - REJECTED, curves[label], **_CONTEXT)  # type: ignore[arg-type]
        entries = [(line(axes, 1 - REJECTED, curves[x], styles[x]), x) for x in group]
        axes.set(xlim=(0, 1), ylim=(-0.02 * top, max(1.05 * top, 0.01)))
        sheet.legend(axes, entries)
    return sheet


def roc(view: View, styles: dict[str, Style]) -> Sheet | None:
    if not view.ood:
        return None
    scores, groups = view.scores, in_groups(view.ordered)
    sheet = _sheet(len(view.ood), groups)
    for name in view.ood:
        outside = scores.outside[name]
        curves = {
            label: np.mean(
                [roc_curve(each[scores.inside], each[outside]) for each in method.uncertainty], 0
            )
            for label, method in scores.methods.items()
        }
        for group in groups:
            title = f"Against {view.ood_title(name)}"
            axes = sheet.panel(title, "OoD inputs accepted", "ID inputs accepted")
            axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.5)
            axes.axhline(0.95, color=GREY, linewidth=0.5)
            axes.axvline(0.05, color=GREY, linewidth=0.5)
            for label in curves:
                if label not in group:
                    axes.plot(*curves[label], **_CONTEXT)  # type: ignore[arg-type]
            entries = [(line(axes, curves[x][0], curves[x][1], styles[x]), x) for x in group]
            axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
            sheet.legend(axes, entries)
    return sheet


def training(view: View, styles: dict[str, Style]) -> Sheet | None:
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
            style, epochs = styles[first], curve.index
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


def _sheet(sets: int, groups: list[Sequence[str]], extra: int = 0) -> Sheet:
    """With a row for each OoD set, if its methods take several panels."""
    columns = len(groups) if 1 < len(groups) <= 4 else 3
    legend_rows = -(-(len(groups[0]) + extra) // 2)
    return Sheet(sets * len(groups), PanelSize(legend_rows=legend_rows, columns=columns))
