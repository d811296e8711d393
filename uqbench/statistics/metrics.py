"""The metrics, from per-input scores. Higher uncertainty always means less trust.

Every function takes lists, arrays or CPU tensors with one value per input, and returns a
fraction. docs/metrics.md has the definitions.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from uqbench.messages.errors import BadInput


def auroc(id_uncertainty: ArrayLike, ood_uncertainty: ArrayLike) -> float:
    """The chance that an OoD input is more uncertain than an ID one. A tie counts half."""
    inside, outside = _sides(id_uncertainty, ood_uncertainty)
    return float(placements(np.sort(outside), np.sort(inside)).mean())


def aupr_in(id_uncertainty: ArrayLike, ood_uncertainty: ArrayLike) -> float:
    """Average precision with ID inputs as the positive class."""
    inside, outside = _sides(id_uncertainty, ood_uncertainty)
    return _average_precision(inside, outside)


def aupr_out(id_uncertainty: ArrayLike, ood_uncertainty: ArrayLike) -> float:
    """Average precision with OoD inputs as the positive class."""
    inside, outside = _sides(id_uncertainty, ood_uncertainty)
    return _average_precision(-outside, -inside)


def fpr95(id_uncertainty: ArrayLike, ood_uncertainty: ArrayLike) -> float:
    """The share of OoD inputs accepted at the strictest threshold that accepts 95% of ID ones.

    ID is the positive class. `fpr95_openood` takes OoD as positive, which gives another number.
    """
    inside, outside = _sides(id_uncertainty, ood_uncertainty)
    return float((outside <= threshold95(np.sort(inside))).mean())


def fpr95_openood(id_uncertainty: ArrayLike, ood_uncertainty: ArrayLike) -> float:
    """The share of ID inputs rejected at the most lenient threshold that rejects 95% of OoD ones.

    OoD is the positive class, as in the tables of OpenOOD 1.5.
    """
    inside, outside = _sides(id_uncertainty, ood_uncertainty)
    return fpr95(-outside, -inside)


def balanced_accuracy(correct: ArrayLike, labels: ArrayLike) -> float:
    """The mean, over the classes that occur, of the share of each that is predicted rightly."""
    classes = np.unique(_vector(labels, "labels"), return_inverse=True)[1]
    right = np.bincount(classes, _outcomes(correct, len(classes)))
    return float((right / np.bincount(classes)).mean())


def aurc(uncertainty: ArrayLike, correct: ArrayLike) -> float:
    """The error rate of the k most certain inputs, averaged over k. Ties share their errors."""
    scores = _vector(uncertainty, "uncertainty")
    return float(1 - accuracy_of_most_certain(scores, _outcomes(correct, len(scores))).mean())


def augrc(uncertainty: ArrayLike, correct: ArrayLike) -> float:
    """The errors among the k most certain inputs, as a share of all inputs, averaged over k."""
    scores = _vector(uncertainty, "uncertainty")
    risks = 1 - accuracy_of_most_certain(scores, _outcomes(correct, len(scores)))
    return float((risks * np.arange(1, len(risks) + 1)).mean() / len(risks))


def error_auroc(uncertainty: ArrayLike, correct: ArrayLike) -> float:
    """The chance that a wrong prediction is more uncertain than a right one."""
    scores = _vector(uncertainty, "uncertainty")
    right = _outcomes(correct, len(scores)).astype(bool)
    if right.all() or not right.any():
        raise BadInput("error_auroc needs both right and wrong predictions.")
    return auroc(scores[right], scores[~right])


def rank_correlation(one: np.ndarray, other: np.ndarray) -> float:
    """Spearman's ρ, or NaN if either side is constant."""
    ranks = [placements(each, np.sort(each)) - 0.5 for each in (one, other)]
    spread = np.linalg.norm(ranks[0]) * np.linalg.norm(ranks[1])
    return float(np.clip(ranks[0] @ ranks[1] / spread, -1, 1)) if spread else np.nan


def ece(confidence: ArrayLike, correct: ArrayLike, bins: int = 15) -> float:
    """Expected calibration error, over bins of equal width."""
    counts, confidences, hits = calibration_bins(confidence, correct, bins)
    return float(np.abs(confidences - hits).sum() / counts.sum())


def placements(scores: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """For each score, the share of the sorted `ordered` below it, with ties counting half."""
    below = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    return below / (2 * len(ordered))


def threshold95(ordered: np.ndarray) -> float:
    """The least of the sorted scores that has 95% of them at or below it."""
    return float(ordered[(95 * len(ordered) + 99) // 100 - 1])


def accuracy_of_most_certain(uncertainty: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """Entry k − 1 is the accuracy of the k most certain inputs, averaged over orders of ties."""
    _, tie, sizes = np.unique(uncertainty, return_inverse=True, return_counts=True)
    shared = np.repeat(np.bincount(tie, weights=correct) / sizes, sizes)
    return np.cumsum(shared) / np.arange(1, len(shared) + 1)


def calibration_bins(
    confidence: ArrayLike, correct: ArrayLike, bins: int = 15
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each bin's count, summed confidence and right answers. A bin holds its upper edge."""
    if not isinstance(bins, int | np.integer) or bins < 1:
        raise BadInput(f"bins must be a whole number of 1 or more, not {bins!r}.")
    values = _vector(confidence, "confidence")
    # The slack admits a float32 mean of probabilities that rounded to just over 1.
    if (outside := (values < 0) | (values > 1 + 1e-6)).any():
        raise BadInput(f"confidence must be between 0 and 1, but holds {values[outside][0]}.")
    hits = _outcomes(correct, len(values))
    chosen = bin_numbers(values, bins)
    return (
        np.bincount(chosen, minlength=bins),
        np.bincount(chosen, weights=values, minlength=bins),
        np.bincount(chosen, weights=hits, minlength=bins),
    )


def bin_numbers(confidence: np.ndarray, bins: int) -> np.ndarray:
    return np.searchsorted(np.arange(1, bins) / bins, confidence, "left")


def precision_counts(positives: np.ndarray, negatives: np.ndarray) -> tuple[np.ndarray, ...]:
    """The positives' scores in order, and how many positives and negatives are at or below each."""
    ordered = np.sort(positives)
    return ordered, *(np.searchsorted(x, ordered, "right") for x in (ordered, np.sort(negatives)))


def _average_precision(positives: np.ndarray, negatives: np.ndarray) -> float:
    """The mean precision at each positive's score, where a lower score means positive."""
    _, true, false = precision_counts(positives, negatives)
    return float((true / (true + false)).mean())


def _sides(inside: ArrayLike, outside: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    return _vector(inside, "id_uncertainty"), _vector(outside, "ood_uncertainty")


def _outcomes(correct: ArrayLike, count: int) -> np.ndarray:
    values = _vector(correct, "correct")
    if len(values) != count:
        raise BadInput(f"correct has {len(values)} values, but there are {count} scores.")
    if ((values != 0) & (values != 1)).any():
        raise BadInput("correct must hold only True and False, or 1 and 0.")
    return values


def _vector(values: Any, name: str) -> np.ndarray:
    if hasattr(values, "detach"):  # a tensor, which may need a gradient or be bfloat16
        values = values.detach().cpu().double().numpy()
    try:
        vector = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise BadInput(f"{name} must be a list of numbers: {error}.") from error
    if vector.ndim != 1:
        raise BadInput(f"{name} must have one value per input, not the shape {vector.shape}.")
    if not len(vector):
        raise BadInput(f"{name} is empty.")
    if len(missing := np.flatnonzero(np.isnan(vector))):
        raise BadInput(
            f"{name} is NaN for {len(missing)} of {len(vector)} inputs, "
            f"first at position {missing[0]}."
        )
    return vector
