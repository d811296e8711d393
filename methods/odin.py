"""ODIN: a high temperature, and a step of the input towards its predicted class."""

from typing import ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveFloat

from uqbench import PostHoc, Prediction, Query, Task, log_probabilities

from .max_probability import doubt


class ODIN(PostHoc):
    """One minus the largest tempered probability, after a small step that raises it.

        S(x) = max_c softmax(z(x) / T)_c        1 − S(x + ε sign(∇ₓ log S(x)))

    As in the authors' code, ε is in pixel values from 0 to 1. Features have no such scale, so for
    them, and behind a frozen backbone, it is in the units that the network sees. The paper tunes T
    and ε on OoD data, and the defaults are the code's. An entry with no gradient stays, where the
    code moves it. A score takes two forward passes and one backward pass.
    """

    name = "odin"
    paper = "Liang et al. 2018, arXiv:1706.02690"
    needs = ("logits", "inputs")
    published_grid: ClassVar = {"temperature": [1, 10, 100, 1000], "step": [0.0014, 0.0028]}

    temperature: PositiveFloat = 1000.0
    """The temperature T that divides the logits."""
    step: NonNegativeFloat = 0.0014
    """The size ε of the input's step."""

    def fit_on(self, task: Task) -> None:
        images = len(task.shape) == 3
        self.deviation = task.deviation if images else None

    def predict(self, query: Query) -> Prediction:
        # This pass gives the prediction too, so the shared one is neither used nor paid for.
        with torch.enable_grad():
            inputs = query.inputs.detach().requires_grad_()
            logits = self.network(inputs).logits
            largest = log_probabilities(logits.double() / self.temperature).amax(dim=1)
            (gradient,) = torch.autograd.grad(largest.sum(), inputs)
        step = self.step * gradient.sign()
        if self.deviation is not None:
            deviation = torch.tensor(self.deviation, dtype=step.dtype)
            step /= deviation.to(step.device, non_blocking=True)[:, None, None]
        moved = self.network(inputs.detach() + step).logits.double()
        return Prediction(log_probabilities(logits.detach()), doubt(moved / self.temperature))

    def departures(self) -> list[str]:
        if not self.step:
            return ["It does not perturb the input."]
        if self.on_frozen_backbone:
            return ["The backbone is frozen, so it perturbs the features, and not the input."]
        return ["It perturbs the tokens' embeddings."] * self.on_embeddings
