"""The largest softmax probability."""

from torch import Tensor

from uqbench import Outputs, PostHoc, log_probabilities


def doubt(logits: Tensor) -> Tensor:
    """1 − max_c p_c, which stays above 0 long after the probability has rounded to 1."""
    return -log_probabilities(logits).amax(dim=1).expm1()


class MaxProbability(PostHoc):
    """One minus the largest softmax probability: 1 − max_c p_c.

    It is computed from the logarithm, so that it does not round to 0.
    """

    name = "max-probability"
    paper = "Hendrycks and Gimpel 2017, arXiv:1610.02136"
    needs = ("logits",)

    def uncertainty(self, outputs: Outputs) -> Tensor:
        return doubt(outputs.logits)
