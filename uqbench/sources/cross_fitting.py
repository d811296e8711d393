"""Fitting on the validation split too, with each held-out score from a fit that has not seen it."""

from copy import copy
from dataclasses import replace

import numpy as np

from uqbench.inputs.subset import Subset, first_positions
from uqbench.interface.dataset import Data
from uqbench.sources.source import Source
from uqbench.store.files import digest

FOLDS = 10
ENOUGH_HELD_OUT = 600
"""With this many groups, the share that a threshold for 95% keeps has a deviation under 0.01."""


def pooled(sides: list[Subset]) -> Subset:
    """It has no inputs of its own. Its rows count through the sides."""
    labels = np.concatenate([side.labels for side in sides])
    groups = [group for side in sides for group in replace(side, alike=None).groups or ()]
    positions, starts = np.arange(len(labels)), np.cumsum([0, *map(len, sides)])
    data = Data(positions[:, None], groups=groups if len(groups) == len(labels) else None)
    alike = np.concatenate(
        [first_positions(x.units) + start for x, start in zip(sides, starts, strict=False)]
    )
    content = digest([side.digest for side in sides])
    return Subset(sides[0].name, data, positions, labels, content, alike)


def cross_fitted(source: Source, pool: Subset, together: int) -> Source:
    """The source on all of the pool. Its folds, `together` at a time, hold out enough of it."""
    folds: list[Subset] = []
    for fold in pool.folds(FOLDS):
        folds += [fold] if sum(x.unit_count for x in folds) < ENOUGH_HELD_OUT else []
    if not folds:
        return source

    def joined(parts: list[Subset]) -> Subset:
        return pool.where(np.concatenate([part.rows for part in parts]))

    def on(train: Subset, validation: Subset) -> Source:
        other, splits = copy(source), {"train": train, "validation": validation}
        other.prepared = replace(source.prepared, splits=source.prepared.splits | splits)
        return other

    larger = [joined(folds[at : at + together]) for at in range(0, len(folds), together)]
    if all({*pool.without(each).labels} == {*pool.labels} for each in larger):
        folds = larger
    whole = on(pool, joined(folds))
    whole.folds = [on(pool.without(fold), fold) for fold in folds]
    return whole
