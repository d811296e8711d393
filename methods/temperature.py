"""Temperature scaling."""

import math

from torch import Tensor

from uqbench import Outputs, PostHoc, Task, log_probabilities

from .max_probability import doubt

LIMIT = 100  # T lies between 1 / LIMIT and LIMIT


def best_temperature(logits: Tensor, labels: Tensor) -> float:
    """The T that minimises the negative log likelihood of softmax(logits / T)."""
    if (logits.argmax(dim=1) == labels).all():
        return 1.0  # there is no minimum: the loss falls all the way to T = 0
    leads = logits.double() - logits.gather(1, labels[:, None])  # over the true class
    # The loss is convex in 1/T, with the slope Σ_c p_c · lead_c, so bisection finds its minimum.
    low, high = -math.log(LIMIT), math.log(LIMIT)
    for _ in range(30):
        middle = (low + high) / 2
        too_sharp = ((leads / math.exp(middle)).softmax(dim=1) * leads).sum() > 0
        low, high = (middle, high) if too_sharp else (low, middle)
    return math.exp((low + high) / 2)


class Temperature(PostHoc):
    """One minus the largest probability, once the logits z are calibrated on validation data.

        p = softmax(z / T)

    T minimises the negative log likelihood of the validation split. The authors' code takes at
    most 50 short L-BFGS steps, and this finds the minimum between 0.01 and 100. If the validation
    split has no error there is no minimum, and T stays 1. The calibration metrics use p too.
    """

    name = "temperature"
    paper = "Guo et al. 2017, arXiv:1706.04599"
    needs = ("logits", "validation")

    def fit_on(self, task: Task) -> None:
        validation = task.outputs("validation")
        self.temperature = best_temperature(validation.logits, validation.labels)

    def log_probabilities(self, outputs: Outputs) -> Tensor:
        return log_probabilities(outputs.logits.double() / self.temperature)

    def uncertainty(self, outputs: Outputs) -> Tensor:
        return doubt(outputs.logits.double() / self.temperature)
