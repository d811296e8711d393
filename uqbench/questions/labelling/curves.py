"""Learning curves, with intervals and paired gains that cover both seeds and the test set."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from uqbench.statistics.intervals import (
    Measurement,
    Sampling,
    compare,
    group_numbers,
    interval,
    paired_variances,
)
from uqbench.statistics.leaders import could_be_best

BASELINE = "random"
Points = slice | int
"""Of a curve. Over several, the accuracy is their mean."""
CHOSEN: Points = slice(1, None)
"""All but the start, at which no method has chosen yet."""


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float


class Curves:
    def __init__(
        self, record: Any, rows: Callable[[str], pd.DataFrame], unranked: Collection[str]
    ) -> None:
        """`rows` gives the benchmark's part of a stored table."""
        self.counts: list[int] = record.active.counts
        groups = rows("inputs").query("not is_ood")["group"]
        self._sampling = Sampling([np.arange(len(groups))], group_numbers(groups))
        found = dict(iter(rows("active").groupby("method", observed=True)))
        self.rows = {
            x: found[x].sort_values(["seed", "labels"]) for x in record.methods if x in found
        }
        self.seeds = {x: [*map(int, own["seed"].unique())] for x, own in self.rows.items()}
        self.ranked = [label for label in self.rows if label not in unranked]
        self._bits = {
            label: np.frombuffer(b"".join(own["correct"]), np.uint8).reshape(
                len(self.seeds[label]), len(self.counts), -1
            )
            for label, own in self.rows.items()
        }

    def accuracy(self, label: str, points: Points) -> Estimate:
        measured = self._measured(label, points)
        return Estimate(measured.mean, *interval(measured, self._sampling))

    def gain(
        self, label: str, points: Points, over: str = BASELINE, theirs: Points | None = None
    ) -> Estimate | None:
        """Paired on the seeds that both have. `theirs` are the other's points, if they differ."""
        if label == over or not (seeds := self.shared_seeds(label, over)):
            return None
        pair = {
            label: self._measured(label, points, seeds),
            over: self._measured(over, points if theirs is None else theirs, seeds),
        }
        return Estimate(*compare(pair, self._sampling)[label, over][:3])

    def labels_needed(self, label: str) -> Estimate | None:
        """From how many on it stays at the baseline's last accuracy or above. Infinite if never.

        The bounds are where those of the paired difference do.
        """
        gaps = [self.gain(label, at, theirs=-1) for at in range(len(self.counts))]
        if gaps[0] is None:
            return None
        mean, low, high = (_reached(self.counts, each) for each in np.array(gaps).T)
        return Estimate(mean, high, low)

    def leaders(self, points: Points) -> dict[str, bool]:
        """For each method that is ranked, whether it could be the best.

        Seeds differ far more than test sets do, so a single one rules nothing out.
        """
        kept = dict.fromkeys(self.ranked, True)
        if not (measured := {x: self._measured(x, points) for x in kept if self.seeds[x][1:]}):
            return kept
        values, variances = (
            [x.values for x in measured.values()],
            paired_variances(measured, self._sampling),
        )
        return kept | dict(
            zip(
                measured,
                could_be_best(values, variances, self._sampling.units).tolist(),
                strict=True,
            )
        )

    def best(self, points: Points) -> list[str]:
        """Those that could be, with the best mean first."""
        kept = [label for label, could in self.leaders(points).items() if could]
        return sorted(kept, key=lambda label: -self._measured(label, points).mean)

    def has_own_classifier(self, label: str) -> bool:
        """Whether it predicts otherwise than the baseline does, even from the same labels."""
        if not self.rows[label]["own_network"].any():
            return False
        if not (seeds := self.shared_seeds(label)):
            return True
        ours, theirs = (self._measured(x, 0, seeds).influence for x in (label, BASELINE))
        return not np.array_equal(ours, theirs)

    def shared_seeds(self, label: str, other: str = BASELINE) -> list[int]:
        return [seed for seed in self.seeds[label] if seed in self.seeds.get(other, ())]

    def by_chance(self, label: str) -> str | None:
        """The label that gives this one's network random labels, if that is not the baseline."""
        wanted = f"{BASELINE}@{label.rpartition('@')[2]}".lower()
        return next((x for x in self.rows if x.lower() == wanted and x != label), None)

    def _measured(self, label: str, points: Points, seeds: list[int] | None = None) -> Measurement:
        seeds = seeds or self.seeds[label]
        bits = self._bits[label][[self.seeds[label].index(seed) for seed in seeds]][:, points]
        unpacked = (np.unpackbits(np.atleast_2d(x), 1, self._sampling.inputs) for x in bits)
        correct = np.stack([each.mean(axis=0) for each in unpacked])  # (seeds, inputs)
        return Measurement(
            dict(zip(seeds, correct.mean(axis=1), strict=True)), correct.mean(axis=0)
        )


def _reached(counts: Sequence[int], gaps: np.ndarray) -> float:
    """The count from which on the line through the gaps is not below zero."""
    if not len(below := np.flatnonzero(gaps < -1e-12)):
        return counts[0]
    if (last := below[-1]) == len(gaps) - 1:
        return np.inf
    return float(np.interp(0, gaps[last : last + 2], counts[last : last + 2]))
