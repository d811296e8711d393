"""How much each test input moves a metric, from which its sampling variance follows.

Each function gives the metric and one value per input. To first order, the metric's error on
these test inputs is the error of those values' mean, added up over the sides.
"""

import numpy as np

from uqbench.metrics import placements, threshold95

Influence = tuple[float, np.ndarray, np.ndarray]
"""The metric, and the values of the ID and of the OoD inputs."""


def auroc(inside: np.ndarray, outside: np.ndarray) -> Influence:
    """DeLong's placements: the share of the other side that an input is rightly ranked against."""
    inside_order, outside_order = np.argsort(inside), np.argsort(outside)
    inside, outside = inside[inside_order], outside[outside_order]
    of_inside, of_outside = np.empty(len(inside)), np.empty(len(outside))
    of_inside[inside_order] = 1 - placements(inside, outside)
    of_outside[outside_order] = above = placements(outside, inside)
    return float(above.mean()), of_inside, of_outside


def fpr95(inside: np.ndarray, outside: np.ndarray) -> Influence:
    """An OoD input counts if accepted. An ID input in the rejected tail moves the threshold."""
    ordered = np.sort(inside)
    threshold = threshold95(ordered)
    accepted = (outside <= threshold).astype(float)
    # The ROC curve's slope, over about as far as the threshold strays between test sets.
    reach = float(np.clip(2 * np.sqrt(0.95 * 0.05 / len(inside)), 0.01, 0.04))
    low, high = np.quantile(ordered, [0.95 - reach, 0.95 + reach], method="inverted_cdf")
    slope = ((outside > low) & (outside <= high)).mean() / (2 * reach)
    return float(accepted.mean()), slope * (inside >= threshold), accepted
