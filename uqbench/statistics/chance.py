"""Whether a classifier is any better than a guess."""

import math

import numpy as np

MOST_MATCHED = 2000  # classes, above which only their order as text is tried
_IMBALANCED = 3  # times the mean size of the other classes


def at_chance(predictions: np.ndarray, labels: np.ndarray, classes: int) -> bool:
    """Whether the mean accuracy per class is too near what any constant guess would get."""
    counts = np.bincount(labels)
    right = np.bincount(labels, weights=predictions == labels)
    present = np.count_nonzero(counts)
    if present < 2:
        return right.sum() / len(labels) <= 1 / classes
    chance = 1 / present
    error = math.sqrt(chance * (1 - chance) * (1 / counts[counts > 0]).sum()) / present
    # Three standard errors, but a tiny test set must not condemn a model that plainly works.
    margin = min(max(3 * error, 0.2 * chance * (1 - chance)), (1 - chance) / 3)
    return (right[counts > 0] / counts[counts > 0]).mean() < chance + margin


def why_at_chance(
    predictions: np.ndarray, labels: np.ndarray, trained: np.ndarray, classes: list[str]
) -> str:
    """The message for a classifier `at_chance`, whose training data has the labels `trained`."""
    reason = f"It is no better than chance: its accuracy is {(predictions == labels).mean():.3f}"
    for data, given in (("training", trained), ("test", labels)):
        counts = np.bincount(given, minlength=len(classes))
        largest = int(counts.argmax())
        share, predicted = counts[largest] / len(given), (predictions == largest).mean()
        if share > _IMBALANCED * (1 - share) / (len(classes) - 1) and predicted >= max(share, 0.5):
            return (
                f"{reason} only because the classes are imbalanced: {share:.0%} of the {data} data "
                f"is {classes[largest]!r}, and it predicts that class for {predicted:.0%} of the "
                "test inputs. Train on more inputs of the rare classes, or on fewer of that one."
            )
    return f"{reason}."


def better_order(
    predictions: np.ndarray, labels: np.ndarray, classes: list[str]
) -> tuple[list[str], float] | None:
    """Another order of the classes that makes far more predictions right, and its accuracy."""
    from scipy.optimize import linear_sum_assignment

    def matched(rows: slice) -> np.ndarray:
        """The class that each output most likely stands for. Ties leave it in its place."""
        counts = np.eye(len(classes)) / (len(classes) + 1)
        np.add.at(counts, (predictions[rows], labels[rows]), 1)
        return linear_sum_assignment(counts, maximize=True)[1]

    def far_better(other: np.ndarray) -> bool:
        gained = (other == labels).astype(int) - (predictions == labels)
        return gained.sum() > max(3 * math.sqrt(np.abs(gained).sum()), 0.05 * len(labels))

    order = np.argsort(classes)  # as text, which is how torchvision's ImageFolder sorts
    if not far_better(order[predictions]):
        if len(classes) > MOST_MATCHED:
            return None
        # An order that is chosen on some inputs is judged on the others.
        crossed, even, odd = predictions.copy(), slice(0, None, 2), slice(1, None, 2)
        crossed[even], crossed[odd] = (
            matched(odd)[predictions[even]],
            matched(even)[predictions[odd]],
        )
        if not far_better(crossed) or at_chance(crossed, labels, len(classes)):
            return None
        order = matched(slice(None))
    return [classes[index] for index in order], float((order[predictions] == labels).mean())
