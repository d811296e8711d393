"""Figures with one curve per method: rejection and ROC."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from uqbench.drawing.sheet import CONTEXT, GREY, Sheet, curves_sheet, in_groups, line
from uqbench.statistics.curves import REJECTED, rejection_curve, rejection_error, roc_curve
from uqbench.statistics.intervals import widening

if TYPE_CHECKING:
    from uqbench.report.view import View


def rejection(view: View) -> Sheet | None:
    scores = view.scores
    correct = {
        label: x.inside["correct"] for label, x in scores.methods.items() if "correct" in x.inside
    }
    if not correct:
        return None
    sets = {f"Against {view.ood_title(name)}": scores.outside[name] for name in view.ood}
    sets = sets or {"ID inputs alone": np.array([], int)}
    groups = in_groups([label for label in view.ordered if label in correct])
    sheet = curves_sheet(len(sets), groups, extra=1)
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
        named = scores.inputs["group"]
        reach = 1.96 * max(widening(named.iloc[side]) for side in (scores.inside, outside))
        floor = min(curve.min() for curve in curves.values())
        margin = max(0.04 * (1 - floor), 0.002)
        for group in groups:
            axes = sheet.panel(title, "Share rejected", "Accuracy of the rest")
            entries = []
            for label, curve in curves.items():
                mean = curve.mean(axis=0)
                if label not in group:
                    axes.plot(REJECTED, mean, **CONTEXT)
                    continue
                error = reach * rejection_error(
                    scores.methods[label].uncertainty[0, pool],
                    np.concatenate([correct[label][0], wrong]),
                    np.arange(len(pool)) >= len(scores.inside),
                )
                band = np.clip([curve.min(axis=0) - error, curve.max(axis=0) + error], 0, 1)
                axes.fill_between(
                    REJECTED, *band, color=view.styles[label].colour, alpha=0.14, lw=0
                )
                entries.append((line(axes, REJECTED, mean, view.styles[label]), label))
            limit = axes.plot(REJECTED, best, color="black", linewidth=0.8, zorder=1.5)[0]
            axes.set(xlim=(0, 1), ylim=(floor - margin, 1 + margin))
            sheet.legend(axes, [*entries, (limit, "best possible")])
    return sheet


def roc(view: View) -> Sheet | None:
    if not view.ood:
        return None
    scores, groups = view.scores, in_groups(view.ordered)
    sheet = curves_sheet(len(view.ood), groups)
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
                    axes.plot(*curves[label], **CONTEXT)
            entries = [(line(axes, curves[x][0], curves[x][1], view.styles[x]), x) for x in group]
            axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
            sheet.legend(axes, entries)
    return sheet
