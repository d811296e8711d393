"""Margin sampling."""

from torch import Tensor

from uqbench import Outputs, Selector, log_probabilities


class Margin(Selector):
    """The inputs with the smallest gap between their two largest probabilities.

    The uncertainty is 1 − (p₁ − p₂).
    """

    name = "margin"
    paper = "Scheffer et al. 2001, Active hidden Markov models for information extraction"

    def uncertainty(self, outputs: Outputs) -> Tensor:
        first, second = log_probabilities(outputs.logits).topk(2).values.exp().unbind(dim=1)
        return 1 - (first - second)
