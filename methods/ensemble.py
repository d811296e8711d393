"""A deep ensemble."""

import math

import torch
from pydantic import PositiveInt

from uqbench import Method, Prediction, Query, entropy, log_probabilities


class Ensemble(Method):
    """The entropy of the mean probabilities of several classifiers.

    The members differ in initial weights and batch order. The first is `softmax`'s classifier.
    As in the DUQ paper's baseline, there is no adversarial training.
    """

    name = "ensemble"
    paper = "Lakshminarayanan et al. 2017, arXiv:1612.01474"
    needs = ("logits",)

    members: PositiveInt = 5

    @property
    def networks(self) -> int:
        return self.members

    def predict(self, query: Query) -> Prediction:
        logits = torch.stack([query.outputs(member).logits for member in range(self.members)])
        mean = log_probabilities(logits).logsumexp(dim=0) - math.log(self.members)
        return Prediction(mean, entropy(mean))
