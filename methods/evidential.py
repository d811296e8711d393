"""Evidential deep learning.

The network gives the parameters α = 1 + softplus(z) of a Dirichlet over the probabilities, whose
mean is α / S, with S = Σ α. The loss is an expectation under that Dirichlet, plus a divergence
that removes the evidence for wrong classes:

    E[−log p_y]  or  E[‖y − p‖²]        + λ_t KL(Dir(α̃) ‖ Dir(1)), with α̃ = y + (1 − y) α

The paper takes a ReLU, under which a class can lose its gradient for good. It raises λ_t over ten
epochs, and here that takes the whole training, however long.
"""

import math
from typing import Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional

from uqbench import (
    Backbone,
    Batch,
    Classifier,
    Method,
    Model,
    Outputs,
    Prediction,
    Query,
    entropy,
    log_probabilities,
)


class Evidential(Method):
    """The lack of evidence, C / Σ α, of a network that predicts a Dirichlet over C classes."""

    name = "evidential"
    paper = "Sensoy et al. 2018, arXiv:1806.01768"
    lacks = ("logits", "last_layer")

    loss: Literal["cross-entropy", "squared"] = "cross-entropy"
    """The expected "cross-entropy", or the expected "squared" error. The paper trains on the
    latter, which with uqbench's recipe can leave an MLP at chance."""
    divergence_weight: NonNegativeFloat = 1.0
    """The divergence's weight λ at the last step."""

    def build(self, backbone: Backbone, classes: int) -> Model:
        return DirichletNetwork(backbone, classes, self.loss, self.divergence_weight)

    def predict(self, query: Query) -> Prediction:
        log_alphas = query.outputs().logits.double()
        alphas, logs = log_alphas.exp(), log_probabilities(log_alphas)
        strength = alphas.sum(dim=1)
        # The mean entropy of probabilities that are drawn from the Dirichlet.
        aleatoric = (strength + 1).digamma() - (logs.exp() * (alphas + 1).digamma()).sum(dim=1)
        lack = alphas.shape[1] / strength
        return Prediction(logs, lack, aleatoric=aleatoric, epistemic=entropy(logs) - aleatoric)

    def departures(self) -> list[str]:
        found = [*super().departures(), "Its evidence comes from a softplus, and not from a ReLU."]
        if self.loss == "cross-entropy":
            found.append(
                "Its loss is the expected cross-entropy, where the paper trains on the squared "
                "error."
            )
        if not self.divergence_weight:
            found.append("Its loss has no divergence.")
        return found


class DirichletNetwork(Classifier):
    """Its logits are log α."""

    def __init__(self, backbone: Backbone, classes: int, kind: str, weight: float) -> None:
        super().__init__(backbone, classes)
        self.kind, self.divergence_weight = kind, weight

    def forward(self, inputs: Tensor) -> Outputs:
        features = self.backbone(inputs)
        return Outputs(features, functional.softplus(self.head(features)).log1p())

    def loss(self, batch: Batch) -> Tensor:
        alphas = self(batch.inputs).logits.exp()
        own = batch.labels[:, None] == torch.arange(alphas.shape[1], device=alphas.device)
        strength = alphas.sum(dim=1, keepdim=True)
        if self.kind == "squared":
            mean = alphas / strength
            risk = (own.float() - mean).square() + mean * (1 - mean) / (strength + 1)
        else:
            risk = own * (strength.digamma() - alphas.digamma())
        weight = self.divergence_weight * (batch.step + 1) / batch.steps
        return (risk.sum(dim=1) + weight * from_uniform(torch.where(own, 1, alphas))).mean()


def from_uniform(alphas: Tensor) -> Tensor:
    """KL(Dir(α) ‖ Dir(1))"""
    strength = alphas.sum(dim=1, keepdim=True)
    terms = (alphas - 1) * (alphas.digamma() - strength.digamma()) - alphas.lgamma()
    return strength[:, 0].lgamma() - math.lgamma(alphas.shape[1]) + terms.sum(dim=1)
