"""The sets that every fitted method scores, each in its role."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from uqbench.inputs.subset import Subset
from uqbench.interface.dataset import Data

MAP_SIDE = 100


@dataclass(frozen=True)
class ScoredSet:
    subset: Subset
    role: Literal["id", "ood", "shift", "validation", "map"]
    """Metrics come from the first three. "validation" sets thresholds."""
    distance: Literal["near", "far"] | None = None
    tuned_on: bool = False
    severity: int | None = None
    family: str = ""
    """Of a shifted set that is one of several, such as the corrupted copies."""


def map_set(train: Subset, extent: list[float] | None) -> ScoredSet:
    """A grid that covers two-dimensional data and its surroundings."""
    points = train.data.inputs[train.rows]
    margin = np.ptp(points, axis=0) / 2 + (np.ptp(points, axis=0) == 0)
    around = np.stack([points.min(axis=0) - margin, points.max(axis=0) + margin], axis=1).ravel()
    left, right, bottom, top = extent or around
    x, y = np.meshgrid(np.linspace(left, right, MAP_SIDE), np.linspace(bottom, top, MAP_SIDE))
    grid = Data(np.stack([x.ravel(), y.ravel()], axis=1))
    return ScoredSet(Subset.whole("the map", grid, labelled=False), "map")
