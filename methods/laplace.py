"""A Laplace approximation to the posterior of the last layer.

The posterior is a Gaussian around the trained weights θ. Its precision is the Gauss-Newton matrix
in Kronecker factors, plus the prior's δ I. The bias has a block of its own, B + δ I:

    B ⊗ A + δ I        A = mean of f fᵀ        B = Σ (diag p − p pᵀ), over the training data

So each input's logits are Gaussian, with variances v. The probit approximation of their mean
probabilities is softmax(z / √(1 + π v / 8)), which the calibration metrics use too.
"""

import math
from typing import Annotated

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from uqbench import Outputs, PostHoc, Prediction, Query, entropy, log_probabilities

LIMIT = 1e8  # δ lies between 1 / LIMIT and LIMIT


class Laplace(PostHoc):
    """The entropy of the mean probabilities under a Gaussian posterior on the last layer."""

    name = "laplace"
    paper = "Daxberger et al. 2021, arXiv:2106.14806"
    needs = ("logits", "last_layer")

    prior_precision: PositiveFloat | None = None
    """The prior's precision, δ. By default it is the one with the highest marginal likelihood."""
    samples: Annotated[int, Field(ge=1, le=100_000)] = 32
    """The number of draws of the logits, for the two parts of the uncertainty."""

    def fit(self, train: Outputs) -> None:
        layer = self.last_layer
        a, b = (layer.weight.new_zeros(size, size).double() for size in layer.weight.shape[::-1])
        for chunk in train.chunks():
            features, probabilities = chunk.features.double(), chunk.logits.double().softmax(dim=1)
            a += features.T @ features / train.count
            b += probabilities.sum(dim=0).diag() - probabilities.T @ probabilities
        (a, self.feature_axes), (b, self.class_axes) = torch.linalg.eigh(a), torch.linalg.eigh(b)
        curvatures = torch.cat([a, a.new_ones(1)]).clamp_min(0)[:, None] * b.clamp_min(0)
        size = float(layer.weight.square().sum() + layer.bias.square().sum())
        self.precision = self.prior_precision or best_precision(curvatures, size)
        self.variances = 1 / (curvatures + self.precision)  # (width + 1, classes), along the axes

    def predict(self, query: Query) -> Prediction:
        outputs = query.outputs()
        logits, along = outputs.logits.double(), outputs.features.double() @ self.feature_axes
        variances = along.square() @ self.variances[:-1] + self.variances[-1]  # along class axes
        of_logits = variances @ self.class_axes.square().T
        logs = log_probabilities(logits / (1 + math.pi / 8 * of_logits).sqrt())
        # Drawn on the CPU, so that every device gets the same. Opposite pairs favour no class.
        noise = torch.randn(math.ceil(self.samples / 2), 1, logits.shape[1])
        noise = torch.cat([noise, -noise])[: self.samples].to(logits.device, non_blocking=True)
        drawn = Prediction.of_samples(logits + (variances.sqrt() * noise) @ self.class_axes.T)
        return Prediction(logs, entropy(logs), None, drawn.aleatoric, drawn.epistemic)

    def departures(self) -> list[str]:
        return ["Its score is the entropy, where the authors take the largest probability."]


def best_precision(curvatures: Tensor, size: float) -> float:
    """The marginal likelihood peaks where δ ‖θ‖² = Σ λ / (λ + δ), for the curvatures λ."""
    low, high = -math.log(LIMIT), math.log(LIMIT)
    for _ in range(40):
        precision = math.exp(middle := (low + high) / 2)
        too_low = precision * size < (curvatures / (curvatures + precision)).sum()
        low, high = (middle, high) if too_low else (low, middle)
    return precision
