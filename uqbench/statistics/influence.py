"""How much each test input moves a metric, from which its sampling variance follows.

Each function gives one value per input, in an array for each set. To first order, the metric's
error on these test inputs is the error of those values' mean, added up over the sets.
"""

import numpy as np

from uqbench.statistics import metrics

Influence = tuple[np.ndarray, ...]


def mean(values: np.ndarray) -> Influence:
    return (values,)


def balanced_accuracy(correct: np.ndarray, labels: np.ndarray) -> Influence:
    """An input moves its own class's recall, and the more so the rarer that class is."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    recalls = np.bincount(classes, correct) / counts
    # A recall from few inputs lies nearer to those inputs than to new ones.
    weights = len(labels) / (len(counts) * np.sqrt(counts * np.maximum(counts - 1, 1)))
    return ((correct - recalls[classes]) * weights[classes],)


def auroc(inside: np.ndarray, outside: np.ndarray) -> Influence:
    """DeLong's placements: the share of the other side that an input is rightly ranked against."""
    return (
        1 - metrics.placements(inside, np.sort(outside)),
        metrics.placements(outside, np.sort(inside)),
    )


def fpr95(inside: np.ndarray, outside: np.ndarray) -> Influence:
    """An OoD input counts if accepted. An ID input in the rejected tail moves the threshold."""
    ordered = np.sort(inside)
    threshold = metrics.threshold95(ordered)
    # The ROC curve's slope, over about as far as the threshold strays between test sets.
    reach = float(np.clip(2 * np.sqrt(0.95 * 0.05 / len(inside)), 0.01, 0.04))
    low, high = np.quantile(ordered, [0.95 - reach, 0.95 + reach], method="inverted_cdf")
    slope = ((outside > low) & (outside <= high)).mean() / (2 * reach)
    return slope * (inside >= threshold), outside <= threshold


def fpr95_openood(inside: np.ndarray, outside: np.ndarray) -> Influence:
    return fpr95(-outside, -inside)[::-1]


def aupr_in(inside: np.ndarray, outside: np.ndarray) -> Influence:
    """An input changes the precision at every ID score from its own upward."""
    ordered, true, false = metrics.precision_counts(inside, outside)
    gain, loss = (_tail_sums(count / (true + false) ** 2) for count in (false, true))
    own, others = np.searchsorted(ordered, inside), np.searchsorted(ordered, outside)
    return (true / (true + false))[own] + gain[own], -loss[others] * len(outside) / len(inside)


def aupr_out(inside: np.ndarray, outside: np.ndarray) -> Influence:
    return aupr_in(-outside, -inside)[::-1]


def aurc(uncertainty: np.ndarray, correct: np.ndarray) -> Influence:
    """An input adds the error rate at its own rank, and enters the rate at every later one."""
    risks = 1 - metrics.accuracy_of_most_certain(uncertainty, correct)
    ranks = np.arange(1, len(risks) + 1)
    _, tie, sizes = np.unique(uncertainty, return_inverse=True, return_counts=True)
    weight, offset = (
        np.add.reduceat(by_rank, np.cumsum(sizes) - sizes) / sizes  # a tie shares its ranks
        for by_rank in (_tail_sums(1 / ranks)[:-1], risks - _tail_sums(risks / ranks)[:-1])
    )
    return ((1 - correct) * weight[tie] + offset[tie],)


def augrc(uncertainty: np.ndarray, correct: np.ndarray) -> Influence:
    """An error counts for every input that is less certain, and an input for each error before."""
    wrong = 1.0 - correct
    later = _mean_above(uncertainty, np.ones(len(wrong)))
    return (wrong * later + wrong.mean() - _mean_above(uncertainty, wrong),)


def error_auroc(uncertainty: np.ndarray, correct: np.ndarray) -> Influence:
    """DeLong's placements, each weighted by how rare its side is."""
    right, effects = correct.astype(bool), np.zeros(len(correct))
    for side, own in zip(
        (right, ~right), auroc(uncertainty[right], uncertainty[~right]), strict=True
    ):
        effects[side] = (own - own.mean()) / side.mean()
    return (effects,)


def rank_correlation(one: np.ndarray, other: np.ndarray) -> Influence:
    """An input adds the product of its own ranks, and raises the rank of each input above it."""
    a, b = (0.5 - _mean_above(each, np.ones(len(each))) for each in (one, other))
    covariance = a * b + _mean_above(one, b) + _mean_above(other, a)
    spreads = [(r**2 + 2 * _mean_above(x, r)) / (r**2).mean() for x, r in ((one, a), (other, b))]
    scale = np.sqrt((a**2).mean() * (b**2).mean())
    return ((covariance - (a * b).mean() * (spreads[0] + spreads[1]) / 2) / scale,)


def ece(probability: np.ndarray, correct: np.ndarray) -> Influence:
    """An input's own overconfidence, negated if its bin is underconfident."""
    _, confidences, hits = metrics.calibration_bins(probability, correct)
    sign = np.where(confidences >= hits, 1, -1)
    return (sign[metrics.bin_numbers(probability, len(sign))] * (probability - correct),)


def _mean_above(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each score, the weights of those above it over their count. A tie counts half."""
    tie = np.unique(scores, return_inverse=True)[1]
    sums = np.bincount(tie, weights)
    return (_tail_sums(sums)[:-1] - sums / 2)[tie] / len(scores)


def _tail_sums(values: np.ndarray) -> np.ndarray:
    """Entry k is the sum of `values[k:]`, up to the empty one."""
    return np.append(np.cumsum(values[::-1])[::-1], 0)
