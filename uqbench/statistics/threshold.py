"""The uncertainty up to which a detector accepts an input."""

import math

import numpy as np
from scipy.special import betaincinv

from uqbench.messages.errors import BadInput

SCORE_TOLERANCE = 1e-4
"""How far, relatively, another batch or machine may move a score."""


def require_share(keep: float, name: str) -> None:
    if not 0 < keep <= 1:
        raise BadInput(f"{name} is a share above 0 and up to 1, such as 0.95, not {keep:g}.")


def rank(keep: float, count: int) -> int:
    """Of the held-out score under which that share of new inputs falls. It may exceed `count`."""
    return max(1, math.ceil(round(keep * (count + 1), 6)))  # 0.55 × 100 is 55.00000000000001


def choose_threshold(uncertainty: np.ndarray, keep: float) -> float:
    """The strictest threshold that these held-out scores show to accept `keep` of new inputs."""
    last = np.sort(uncertainty)[min(rank(keep, len(uncertainty)), len(uncertainty)) - 1]
    following = uncertainty[uncertainty > last].min(initial=np.inf)
    # A little room, so that the last accepted input still passes when it is scored again.
    threshold = last + min(SCORE_TOLERANCE * abs(last), (following - last) / 2)
    return float(threshold if threshold < following else last)


def expected_share(kept: int, count: int) -> tuple[float, float]:
    """The 95% range of the share of new inputs below the k-th of n scores: Beta(k, n + 1 − k)."""
    low, high = betaincinv(kept, count + 1 - kept, [0.025, 0.975])
    return float(low), float(high)


def shortfall(keep: float, count: int) -> str | None:
    """What to tell the user if so few held-out inputs cannot promise that share."""
    if rank(keep, count) <= count:
        return None
    needed = "No number would"
    if keep < 1:
        needed = f"It takes {math.ceil(round(keep / (1 - keep), 6)):,} to"
    return (
        f"{count:,} held-out inputs are too few. {needed} promise that {keep * 100:g}% of new "
        f"inputs are kept. The threshold accepts them all, which keeps about "
        f"{count / (count + 1):.1%}."
    )
