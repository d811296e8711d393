"""People's votes on the class of each ID test input."""

from typing import Any

import numpy as np

from uqbench.messages.errors import BadInput


def vote_shares(counts: Any, inputs: int, classes: int, source: str) -> np.ndarray:
    """(inputs, classes), from counts or from shares."""
    counts = np.asarray(counts)
    if counts.ndim != 2 or counts.dtype.kind not in "biuf":
        raise BadInput(
            f"{source} must hold numbers, with a row for each ID test input and a column for each "
            f"class. It holds {counts.dtype} of the shape {counts.shape}."
        )
    if len(counts) != inputs:
        raise BadInput(
            f"{source} has votes on {len(counts):,} inputs, but the ID test set has {inputs:,}. "
            "It needs a row for each, in the order that `uqbench inputs` lists."
        )
    if counts.shape[1] != classes:
        raise BadInput(f"{source} has votes for {counts.shape[1]} classes, not for {classes}.")
    counts = counts.astype(np.float64)
    sound = (np.isfinite(counts) & (counts >= 0)).all(axis=1) & counts.any(axis=1)
    if not sound.all():
        raise BadInput(
            f"Row {np.argmin(sound)} of {source} has no votes, or a count that is negative or no "
            "number."
        )
    return counts / counts.sum(axis=1, keepdims=True)


def doubt_order(shares: np.ndarray, labels: np.ndarray, source: str) -> list[str]:
    """A warning, if the votes seem to be for other inputs or for the classes in another order."""
    if (agreement := (shares.argmax(axis=1) == labels).mean()) >= 0.6:
        return []
    return [
        f"The majority in {source} is the label for only {agreement:.0%} of the test inputs. Check "
        "that its rows are in the test set's order, and its columns in that of the classes."
    ]
