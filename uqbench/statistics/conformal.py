"""Split-conformal prediction sets: every class that is probable enough, by a held-out threshold."""

import numpy as np

from uqbench.statistics.threshold import HeldOut

COVERAGE = 0.9


def largest_loss(held_out: np.ndarray, groups: np.ndarray | None = None) -> float:
    """From each held-out input's −log p of its class, the most that a class in a set may have.

    That ranks as 1 − p does, and never rounds to a tie. With too few inputs, sets hold all classes.
    """
    return HeldOut(held_out, groups).quantile(COVERAGE)


def set_columns(logs: np.ndarray, labels: np.ndarray, largest: float) -> dict[str, np.ndarray]:
    """From log probabilities (inputs, classes): whether each set holds the label, and its size."""
    members = -logs <= largest
    covered = members[np.arange(len(logs)), labels]
    return {"covered": covered.astype(np.float32), "set_size": members.sum(axis=1, dtype="f4")}
