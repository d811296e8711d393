"""From a method's prediction on a set to what is stored of each input."""

import numpy as np

from uqbench.interface.method import Prediction
from uqbench.statistics.conformal import set_columns

PerInput = dict[str, np.ndarray]


def columns_of(prediction: Prediction, labels: np.ndarray, largest_loss: float | None) -> PerInput:
    """`largest_loss` is the threshold of the prediction sets, if there was data to set one."""
    logs = prediction.log_probabilities.numpy()
    columns = {"prediction": logs.argmax(axis=1).astype(np.int32)}
    for name in ("confidence", "uncertainty", "aleatoric", "epistemic"):
        if (values := getattr(prediction, name)) is not None:
            columns[name] = values.numpy()
    if labels.min() >= 0:
        labels = labels[: len(logs)]
        probabilities, own = np.exp(logs), logs[np.arange(len(logs)), labels]
        columns |= {
            "probability": probabilities.max(axis=1).clip(max=1),
            "nll": -own,
            "brier": (np.square(probabilities).sum(axis=1) - 2 * np.exp(own) + 1).clip(min=0),
        }
        columns |= {} if largest_loss is None else set_columns(logs, labels, largest_loss)
    return columns
