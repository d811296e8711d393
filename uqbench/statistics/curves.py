"""Rejection and ROC curves on fixed grids, so that those of several seeds can be averaged."""

import numpy as np

from uqbench.statistics.metrics import accuracy_of_most_certain

REJECTED = np.linspace(0, 0.99, 199)
_ROC_STEPS = np.linspace(0, 2, 301)


def rejection_curve(uncertainty: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """The accuracy of the rest, at each share in `REJECTED`."""
    return accuracy_of_most_certain(uncertainty, correct)[_kept(len(correct)) - 1]


def rejection_error(uncertainty: np.ndarray, correct: np.ndarray, is_ood: np.ndarray) -> np.ndarray:
    """The curve's standard error over test sets with as many ID and OoD inputs as this one."""
    kept = _kept(len(correct))
    right, outside = (rejection_curve(uncertainty, each) * kept for each in (correct, is_ood))
    # An input that is kept displaces one at the threshold, which is right with this chance.
    steps = np.arange(len(kept))
    before, after = np.maximum(steps - 6, 0), np.minimum(steps + 6, steps[-1])
    marginal = (right[before] - right[after]) / np.maximum(kept[before] - kept[after], 1)
    variance = right * (1 - marginal) ** 2 + (kept - right) * marginal**2
    variance -= (right - marginal * (kept - outside)) ** 2 / (~is_ood).sum()
    variance -= (marginal * outside) ** 2 / max(is_ood.sum(), 1)
    return np.sqrt(np.maximum(variance, 0)) / kept


def _kept(count: int) -> np.ndarray:
    return np.maximum(np.round((1 - REJECTED) * count).astype(int), 1)


def roc_curve(inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """(2, steps) The shares of OoD and of ID inputs accepted, at even steps of their sum.

    Such steps follow ties and steep parts alike, and a mean of these curves has the mean AUROC.
    """
    thresholds = np.unique(np.concatenate([inside, outside]))
    shares = [
        np.append(0, np.searchsorted(np.sort(side), thresholds, "right") / len(side))
        for side in (outside, inside)
    ]
    return np.stack([np.interp(_ROC_STEPS, shares[0] + shares[1], share) for share in shares])
