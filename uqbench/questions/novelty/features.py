"""A plane view of where a network puts ID and OoD inputs, which shows feature collapse."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from uqbench.inputs.subset import Subset
    from uqbench.jobs.fitted import Fitted


MOST_POINTS = 250  # of each set


def feature_view(fitted: Fitted, inside: Subset, outside: Subset) -> dict[str, np.ndarray]:
    """The columns of a run's `features`, for an evenly spread sample of both sets."""
    rows = [
        np.linspace(0, len(s) - 1, min(len(s), MOST_POINTS), dtype=int) for s in (inside, outside)
    ]
    sets = [inside.where(rows[0]), outside.where(rows[1])]
    features = [fitted.features(subset).flatten(1).cpu().double().numpy() for subset in sets]
    x, y, distance = project(*features).T
    return {
        "is_ood": np.repeat([False, True], [len(subset) for subset in sets]),
        "label": np.concatenate([subset.labels for subset in sets]),
        "x": x,
        "y": y,
        "distance": distance,
    }


def project(inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """(inputs, 3) Two principal components of all features, and the distance to the nearest ID one.

    The unit is the ID features' root mean square distance from their mean, so that networks
    compare. An ID input's own feature is not its neighbour. NaN if there is no such unit.
    """
    from scipy.spatial import KDTree

    pooled = np.concatenate([inside, outside])
    view = np.full((len(pooled), 3), np.nan)
    if not np.isfinite(pooled).all() or (spread := np.sqrt(inside.var(axis=0).sum())) == 0:
        return view
    pooled = (pooled - pooled.mean(axis=0)) / spread
    directions = np.linalg.svd(pooled, full_matrices=False).Vh[:2]
    view[:, :2] = 0
    view[:, : len(directions)] = pooled @ directions.T
    nearest, _ = KDTree(pooled[: len(inside)]).query(pooled, k=2)
    view[:, 2] = np.concatenate([nearest[: len(inside), 1], nearest[len(inside) :, 0]])
    return view
