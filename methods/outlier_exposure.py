"""Outlier exposure."""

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
    Prediction,
    Query,
    log_probabilities,
)

from .max_probability import doubt


class OutlierExposure(Method):
    """One minus the largest probability, of a classifier taught to be unsure about outliers.

        loss = −log p_y(x) − λ (1/K) Σ_c log p_c(x′)

    x′ comes from the benchmark's `auxiliary` data, and K is the number of classes. The paper
    mostly fine-tunes a trained classifier, with two outliers for each input. This trains from
    scratch, with one, so that it takes as many steps as the other methods.

    Reports mark it, since it has seen data that the others have not. The suite `all` gives it
    CIFAR-10's training images in grey for FashionMNIST, and patches of photographs for `digits`.
    """

    name = "outlier-exposure"
    paper = "Hendrycks et al. 2019, arXiv:1812.04606"
    needs = ("auxiliary",)

    outlier_weight: NonNegativeFloat = 0.5
    """The weight λ of the outliers' term in the loss."""

    def build(self, backbone: Backbone, classes: int) -> Model:
        return ExposedClassifier(backbone, classes, self.outlier_weight)

    def predict(self, query: Query) -> Prediction:
        logits = query.outputs().logits
        return Prediction(log_probabilities(logits), doubt(logits))

    def departures(self) -> list[str]:
        unexposed = [] if self.outlier_weight else ["Its loss has no term for the outliers."]
        return super().departures() + unexposed


class ExposedClassifier(Classifier):
    def __init__(self, backbone: Backbone, classes: int, outlier_weight: float) -> None:
        super().__init__(backbone, classes)
        self.outlier_weight = outlier_weight

    def loss(self, batch: Batch) -> Tensor:
        assert batch.outliers is not None
        # In one pass, or BatchNorm's statistics would tell the network which is which.
        logits = self(torch.cat([batch.inputs, batch.outliers])).logits
        inside, outside = logits[: len(batch.inputs)], logits[len(batch.inputs) :]
        from_uniform = -outside.log_softmax(dim=1).mean()
        return functional.cross_entropy(inside, batch.labels) + self.outlier_weight * from_uniform
