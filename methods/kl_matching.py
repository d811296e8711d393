"""KL matching."""

import math

import torch
from torch import Tensor

from uqbench import Outputs, PostHoc, Query, Task, log_probabilities


class KLMatching(PostHoc):
    """The divergence of the probabilities from the nearest class's usual ones: min_c KL(p ‖ d_c).

    d_c is the mean p of the validation inputs that are predicted as c.
    """

    name = "kl-matching"
    paper = "Hendrycks et al. 2022, arXiv:1911.11132"
    needs = ("logits", "validation")

    def fit_on(self, task: Task) -> None:
        logs = log_probabilities(task.outputs("validation").logits)
        predicted = logs.argmax(dim=1)
        groups = [logs[predicted == each] for each in predicted.unique()]
        self.log_templates = torch.stack([x.logsumexp(dim=0) - math.log(len(x)) for x in groups])

    def uncertainty(self, outputs: Outputs) -> Tensor:
        logs = log_probabilities(outputs.logits)
        probabilities = logs.exp()
        own = (probabilities * logs).sum(dim=1)
        return own - (probabilities @ self.log_templates.T).amax(dim=1)

    def failed_assumption(self, query: Query) -> str | None:
        templates, classes = self.log_templates.shape
        if templates == classes:
            return None
        return (
            f"For {classes - templates} of the {classes} classes it has no validation input that "
            "is predicted as such, so it distrusts every input of those."
        )
