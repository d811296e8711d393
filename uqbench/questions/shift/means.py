"""Intervals and leaders under shift, from each job's stored values and standard errors."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from uqbench.questions.question import METRICS
from uqbench.statistics.intervals import bounds
from uqbench.statistics.leaders import could_be_best


class ShiftRecord(BaseModel):
    count: int
    digest: str
    name: str
    severity: int | None = None
    family: str
    """Sets of one family and severity are averaged in the report."""


@dataclass(frozen=True)
class ShiftMean:
    """One method's mean over some sets."""

    values: dict[int, float]
    """By seed."""
    error: float
    """The mean of the sets' own, which assumes the worst: that they share their inputs."""
    units: int

    def estimate(self, metric: str) -> tuple[float, float, float]:
        """The mean, and its 95% interval."""
        values, limits = np.array([*self.values.values()]), METRICS[metric].range
        return values.mean(), *bounds(values, self.error**2, self.units, self.units, limits)


def conditions(record: Any) -> dict[tuple[str, int | None], list[ShiftRecord]]:
    """By family and severity, the sets that are averaged. A given set is a family of its own."""
    found: dict[tuple[str, int | None], list[ShiftRecord]] = {}
    for each in record.shift:
        found.setdefault((each.family, each.severity), []).append(each)
    return found


def shift_means(rows: pd.DataFrame, sets: list[ShiftRecord], metric: str) -> dict[str, ShiftMean]:
    """By label. Of several sets, those on which a metric is undefined for a job are left out."""
    rows = rows[rows["metric"] == metric]
    keys = pd.MultiIndex.from_arrays([rows["dataset"], rows["severity"].astype(float).fillna(0)])
    rows = rows[keys.isin([(each.name, each.severity or 0) for each in sets])]
    found = {}
    for label, own in rows.groupby("method", observed=True, sort=False):
        seeds = own.groupby("seed")["value"]
        whole = metric == "error_auroc" or (seeds.size() == len(sets)).all()
        if whole and np.isfinite(own["value"]).all():
            error, units = float(own["error"].mean()), int(own["units"].min())
            found[str(label)] = ShiftMean(seeds.mean().to_dict(), error, units)
    return found


def shift_leaders(
    means: dict[str, ShiftMean], metric: str, unranked: Collection[str]
) -> dict[str, bool]:
    """The methods' errors are taken as independent, which leaves out fewer than pairing would."""
    means = {label: each for label, each in means.items() if label not in unranked}
    if not (sign := METRICS[metric].sign) or not means:
        return {}
    variances = np.square([each.error for each in means.values()])
    values = [{seed: sign * x for seed, x in each.values.items()} for each in means.values()]
    units = min(each.units for each in means.values())
    kept = could_be_best(values, variances[:, None] + variances + 1 / units**2, units)
    return dict(zip(means, kept.tolist(), strict=True))
