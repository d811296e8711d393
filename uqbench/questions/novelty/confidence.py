"""How many OoD inputs a method holds with confidence."""

from __future__ import annotations

from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from uqbench.drawing.cells import MISSING, Cell, Column, Row, Table
from uqbench.questions.question import Measure
from uqbench.questions.tabulating import number_cell

if TYPE_CHECKING:
    from uqbench.report.view import View


def confident_shares(view: View, label: str, ood: str) -> dict[int, float]:
    """By seed, the share whose confidence is over halfway from its least possible value to 1.

    A largest probability cannot fall under 1 / classes. Any other confidence can fall to 0.
    """
    samples, losses = (view.run.rows(table, view.name) for table in ("samples", "losses"))
    samples, losses = samples[samples["method"] == label], losses[losses["method"] == label]
    is_ood = samples["is_ood"].to_numpy(bool)
    inside = samples[~is_ood].merge(losses, on=["seed", "index"])
    is_probability = np.allclose(inside["confidence"], inside["probability"])
    least = 1 / len(view.record.classes) if is_probability else 0
    outside = samples[is_ood & (samples["dataset"] == ood)]
    return {
        int(seed): float((confidence > (1 + least) / 2).mean())
        for seed, confidence in outside.groupby("seed")["confidence"]
        if confidence.notna().all()  # imported scores may have none
    }


def confidence_table(view: View) -> Table:
    """Beside the maps only, whose numbers it sums up."""
    sets = view.ood if len(view.run.rows("maps", view.name)) else []
    rows = []
    for label in view.methods:
        cells = []
        for shares in (confident_shares(view, label, name).values() for name in sets):
            cells += [
                number_cell(fmean(shares) if shares else None, Measure("confident")),
                Cell(", ".join(f"{share:.3f}" for share in shares) or MISSING),
            ]
        rows.append(Row(label, cells, view.tags(label)))
    columns = [
        column
        for name in sets
        for column in (
            Column(f"{name} confident", "Mean ↓", name),
            Column(f"{name} seeds", "Each seed", name, numeric=False),
        )
    ]
    caption = (
        "The share of OoD inputs whose confidence is over halfway from its least possible value "
        "to 1: over 0.5 for a kernel, and over 0.75 for the probability of one class in two. A "
        "post-hoc method has its classifier's confidence, so judge it by AUROC."
    )
    return Table("confidence", "OoD inputs held with confidence", caption, columns, rows)
