"""Intervals and paired comparisons that cover both training seeds and finite test sets.

The half-width is √(t² V_seed + z² V_test). docs/metrics.md gives the method and its limits.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtri, stdtrit

ALPHA = 0.05
MOST_SEEDS = 100
"""`seeds_needed` looks no further than this."""


@dataclass(frozen=True)
class Measurement:
    """One method's value of one metric."""

    values: Mapping[int, float]
    """By seed."""
    influence: np.ndarray
    """(inputs,) Each test input's influence, averaged over the seeds."""

    @property
    def mean(self) -> float:
        return float(np.mean(list(self.values.values())))


@dataclass(frozen=True)
class Difference:
    difference: float
    low: float
    high: float
    significant: bool
    seeds_needed: float
    """For a tie: the seeds that would settle it, infinity if none would, NaN if unknown."""


class Sampling:
    """How the test inputs were drawn: independently, or in groups such as patients."""

    def __init__(self, sides: Sequence[np.ndarray], groups: np.ndarray) -> None:
        """`sides` holds the positions of each test set's inputs, `groups` a number per input."""
        self._sides = sides
        self._groups = groups
        self._group_counts = [len(np.unique(groups[side])) for side in sides]
        self.inputs = min(len(side) for side in sides)
        self.units = min(self._group_counts)
        """The independent draws in the smallest set."""

    def deviations(self, influence: np.ndarray) -> np.ndarray:
        """(groups,) Values whose squares add up to V_test."""
        scaled = np.zeros(len(influence))
        for side, count in zip(self._sides, self._group_counts, strict=True):
            centred = influence[side] - influence[side].mean()
            scaled[side] = centred / len(side) * np.sqrt(count / max(count - 1, 1))
        return np.bincount(self._groups, weights=scaled)

    def quantile(self, alpha: float) -> float:
        """z, but for the widening that a few groups or inputs call for."""
        return float(stdtrit(self.units - 1, 1 - alpha / 2))


def interval(measurement: Measurement, sampling: Sampling) -> tuple[float, float]:
    """The 95% interval of a metric that lies between 0 and 1."""
    if sampling.units < 2:
        return 0.0, 1.0
    mean = measurement.mean
    # Wilson's bound: inputs of a kind rare enough to be missing here may all go the other way.
    count = sampling.inputs if 0 < mean < 1 else sampling.units
    seen = count / (count + ndtri(1 - ALPHA / 2) ** 2)
    low, high = mean * seen, 1 - (1 - mean) * seen
    if 0 < mean < 1:
        test_variance = np.square(sampling.deviations(measurement.influence)).sum()
        half_width = np.sqrt(
            _seed_term([np.array(list(measurement.values.values()))], ALPHA)
            + sampling.quantile(ALPHA) ** 2 * test_variance
        )
        reach = half_width / (mean * (1 - mean))
        low, high = min(low, expit(logit(mean) - reach)), max(high, expit(logit(mean) + reach))
    return float(low), float(high)


def compare(
    measurements: Mapping[str, Measurement], sampling: Sampling
) -> dict[tuple[str, str], Difference]:
    """Every ordered pair's difference, with intervals that all hold together 95% of the time."""
    names = list(measurements)
    if len(names) < 2:
        return {}
    alpha = ALPHA / (len(names) * (len(names) - 1) / 2)
    deviations = np.stack([sampling.deviations(each.influence) for each in measurements.values()])
    covariance = deviations @ deviations.T
    pairs = {}
    for row, name in enumerate(names):
        for column, other in enumerate(names[:row]):
            variance = covariance[row, row] + covariance[column, column]
            variance -= 2 * covariance[row, column]
            # One input's worth more, as in Agresti and Min's interval: a handful of inputs that
            # all agree would otherwise give a width of zero.
            variance += 1 / sampling.inputs**2
            test_term = sampling.quantile(alpha) ** 2 * variance if sampling.units > 1 else np.inf
            found = _difference(measurements[name], measurements[other], test_term, alpha)
            pairs[name, other] = found
            pairs[other, name] = Difference(
                0.0 - found.difference, -found.high, -found.low, found.significant,
                found.seeds_needed,
            )  # fmt: skip
    return {(name, other): pairs[name, other] for name in names for other in names if name != other}


def _difference(one: Measurement, other: Measurement, test_term: float, alpha: float) -> Difference:
    if one.values.keys() == other.values.keys():
        spreads = [np.array([value - other.values[seed] for seed, value in one.values.items()])]
    else:
        spreads = [np.array(list(each.values.values())) for each in (one, other)]
    gap = one.mean - other.mean
    half_width = float(np.sqrt(_seed_term(spreads, alpha) + test_term))
    significant = abs(gap) > half_width
    needed = np.nan if significant else _seeds_needed(abs(gap), spreads, test_term, alpha)
    low, high = max(gap - half_width, -1.0), min(gap + half_width, 1.0)
    return Difference(gap, low, high, significant, needed)


def _seed_term(spreads: list[np.ndarray], alpha: float) -> float:
    """t² V_seed, added over independent sets of seeds. A single seed shows no spread."""
    return float(
        sum(
            stdtrit(len(values) - 1, 1 - alpha / 2) ** 2 * values.var(ddof=1) / len(values)
            for values in spreads
            if len(values) > 1
        )
    )


def _seeds_needed(gap: float, spreads: list[np.ndarray], test_term: float, alpha: float) -> float:
    """The fewest seeds that would show this gap four times in five, were it and its spread true."""
    have = min(len(values) for values in spreads)
    if have < 2:
        return np.nan
    seeds = np.arange(have + 1, MOST_SEEDS + 1)
    variance = sum(values.var(ddof=1) for values in spreads) / seeds
    half_width = np.sqrt(stdtrit(seeds - 1, 1 - alpha / 2) ** 2 * variance + test_term)
    enough = seeds[gap - stdtrit(seeds - 1, 0.8) * np.sqrt(variance) > half_width]
    return float(enough[0]) if len(enough) else np.inf
