"""The uncertainty up to which a detector accepts an input."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from uqbench.messages.errors import BadInput

SCORE_TOLERANCE = 1e-4
"""How far, relatively, another batch or machine may move a score."""


def require_share(keep: float, name: str) -> None:
    if not 0 < keep <= 1:
        raise BadInput(f"{name} is a share above 0 and up to 1, such as 0.95, not {keep:g}.")


class HeldOut:
    """Scores that no fit has seen. A group counts once, with its inputs sharing that weight."""

    def __init__(self, scores: ArrayLike, groups: ArrayLike | None = None) -> None:
        self.scores = np.asarray(scores, float)
        groups = np.arange(len(self.scores)) if groups is None else groups
        _, units, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        self.count, self._weights = len(sizes), 1 / sizes[units]

    def __str__(self) -> str:
        inputs = f"{len(self.scores):,} held-out input{'s' * (len(self.scores) != 1)}"
        return inputs if self.count == len(self.scores) else f"{self.count:,} groups of {inputs}"

    def _rank(self, keep: float) -> float:
        """How many of the `count` a threshold must accept to keep that share."""
        return round(keep * (self.count + 1), 6)  # 0.55 × 100 is 55.00000000000001

    def quantile(self, keep: float) -> float:
        """The score under which that share of new inputs falls. Infinite if they are too few."""
        order = np.argsort(self.scores)
        enough = self._weights[order].cumsum().round(6) >= self._rank(keep)
        return float(self.scores[order][enough].min(initial=np.inf))

    def can_promise(self, keep: float) -> bool:
        return self._rank(keep) <= self.count

    def threshold(self, keep: float) -> float:
        """The strictest that they show to accept that share, or else one that accepts them all."""
        last = min(self.quantile(keep), self.scores.max())
        following = self.scores[self.scores > last].min(initial=np.inf)
        # A little room, so that the last accepted input still passes when it is scored again.
        threshold = last + min(SCORE_TOLERANCE * abs(last), (following - last) / 2)
        return float(threshold if threshold < following else last)

    def kept(self, threshold: float) -> float:
        """How many of the `count` it accepts."""
        return round(float(self._weights[self.scores <= threshold].sum()), 6)

    def ties_at(self, keep: float) -> bool:
        """Whether equal scores make the threshold accept more than was asked for."""
        return self.kept(self.threshold(keep)) >= self._rank(keep) + 1

    def expected_share(self, threshold: float) -> tuple[float, float]:
        """The 95% range of the share of new inputs under the k-th of n: Beta(k, n + 1 − k)."""
        kept = self.kept(threshold)
        low, high = betaincinv(kept, self.count + 1 - kept, [0.025, 0.975])
        return float(low), float(high)

    def shortfall(self, keep: float) -> str | None:
        """What to tell the user if they are too few to promise that share."""
        if self.can_promise(keep):
            return None
        needed = "No number would"
        if keep < 1:
            needed = f"It takes {math.ceil(round(keep / (1 - keep), 6)):,} to"
        return (
            f"{self} are too few. {needed} promise that {keep * 100:g}% of new inputs are kept. "
            "The threshold accepts them all, which keeps about "
            f"{self.count / (self.count + 1):.1%}."
        )
