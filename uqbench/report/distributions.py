"""Figures with one panel per method: histograms of scores, and reliability diagrams."""

import numpy as np
from scipy.special import entr

from uqbench.report.sheet import GREY, PanelSize, Sheet, logarithmic
from uqbench.report.styles import Style
from uqbench.report.text import shortened
from uqbench.report.view import Measure, View
from uqbench.statistics.metrics import calibration_bins, threshold95

_BINS = 48
_FEWEST_IN_A_BIN = 10


def histograms(view: View, styles: dict[str, Style]) -> Sheet:
    scores = view.scores
    sets = [(f"{view.record.train} (ID)", scores.inside)]
    sets += [(view.ood_title(name), scores.outside[name]) for name in view.ood]
    cell = PanelSize(2.6, 0.85 + 0.52 * len(sets), left=0.2, right=0.2, columns=4)
    sheet = Sheet(len(scores.methods), cell)
    for label, method in scores.methods.items():
        sides = [method.uncertainty[0, positions].astype(float) for _, positions in sets]
        edges, is_log = bin_edges(sides)
        axes = sheet.panel(label, "Uncertainty")
        if is_log:
            logarithmic(axes, "x", edges[0], edges[-1])
        else:
            axes.locator_params(axis="x", nbins=4)
        for row, ((name, _), side) in enumerate(zip(sets, sides, strict=True)):
            counts = _counts(side, edges)
            colour = styles[label].colour if row else "#8b939c"
            heights = 0.68 * counts / counts.max() - row
            axes.stairs(heights, edges, baseline=-row, fill=True, color=colour, linewidth=0)
            axes.axhline(-row, color="#aab1b9", linewidth=0.5)
            where = axes.get_yaxis_transform()
            axes.text(0, 0.73 - row, shortened(name, 34), transform=where, fontsize=7, color=GREY)
        threshold = np.clip(threshold95(np.sort(sides[0])), edges[0], edges[-1])
        starts = -np.arange(len(sets))
        axes.vlines([threshold] * len(sets), starts, starts + 0.68, "black", "dashed", lw=0.8)
        axes.set(xlim=(edges[0], edges[-1]), ylim=(1 - len(sets), 1), yticks=[])
        axes.spines["left"].set_visible(False)
    return sheet


def bin_edges(sides: list[np.ndarray]) -> tuple[np.ndarray, bool]:
    """Linear or logarithmic bins, whichever spreads the scores more. True if logarithmic."""
    pooled = np.concatenate(sides)
    # Matplotlib's arithmetic on an axis overflows near the ends of the float range.
    pooled = np.clip(pooled[np.isfinite(pooled)], -1e100, 1e100)
    low, high = np.quantile(pooled, [0.002, 0.998]) if len(pooled) else (0.0, 0.0)
    if high - low <= max(1e-12 * abs(high), 1e-100):
        room = max(abs(high) / 10, 0.5)
        return np.linspace(low - room, high + room, _BINS + 1), False
    linear = np.linspace(low, high, _BINS + 1)
    if low < 0:
        return linear, False
    least = max(np.quantile(pooled[pooled > 0], 0.01), high * 1e-16)
    if high < 10 * least:
        return linear, False
    geometric = np.geomspace(least, high, _BINS + 1)

    def spread(edges: np.ndarray) -> float:
        return sum(entr(_counts(side, edges) / len(side)).sum() for side in sides)

    return (geometric, True) if spread(geometric) > spread(linear) else (linear, False)


def _counts(scores: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.histogram(np.clip(scores, edges[0], edges[-1]), edges)[0]


def reliability(view: View, styles: dict[str, Style]) -> Sheet | None:
    needed = {"probability", "correct"}
    methods = {label: x.inside for label, x in view.scores.methods.items() if needed <= {*x.inside}}
    if not methods:
        return None
    sheet = Sheet(len(methods), PanelSize(2.6, 2.5, left=0.52, columns=4))
    for label, columns in methods.items():
        counts, confidences, hits = calibration_bins(
            columns["probability"].ravel(), columns["correct"].ravel()
        )
        error = f"ECE {view.mean(label, Measure('ece')):.3f}"
        axes = sheet.panel(label, "Probability of the prediction", "Accuracy")
        edges = np.linspace(0, 1, len(counts) + 1)
        axes.stairs(counts / counts.sum(), edges, fill=True, color="#dde1e5", linewidth=0)
        axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.6)
        shown, style = counts >= _FEWEST_IN_A_BIN, styles[label]
        points = confidences[shown] / counts[shown], hits[shown] / counts[shown]
        axes.plot(*points, marker=style.marker, color=style.colour, ms=3.5, lw=1.2, clip_on=False)
        axes.text(0.04, 0.9, error, fontsize=7.5)
        axes.set(xlim=(0, 1), ylim=(0, 1), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    return sheet
