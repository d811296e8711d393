"""DDU: deep deterministic uncertainty."""

import math

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from uqbench import Backbone, Classifier, Method, Model, Prediction, Query, Task, log_probabilities

from ._spectral import bound_layers
from .mahalanobis import CHUNK, class_means


class DDU(Method):
    """The negative log density of the features, under one Gaussian for each class.

        −log Σ_c π_c N(f; μ_c, Σ_c)

    The classifier is trained with bounded layers and leaky ReLUs, so that its features stay
    sensitive to the input. π_c is the class's share, which the authors' code leaves out. That code
    adds the least jitter that lets Σ_c be factored, and here the ridge follows the features' scale.
    Their average pooling in residual shortcuts is left out, since it is particular to ResNets.
    """

    name = "ddu"
    paper = "Mukhoti et al. 2023, arXiv:2102.11582"

    spectral_bound: PositiveFloat = 3.0
    ridge: PositiveFloat = 1e-6  # added to each Σ_c's diagonal, as a share of the mean variance

    def build(self, backbone: Backbone, classes: int) -> Model:
        for parent in list(backbone.modules()):
            for name, layer in parent.named_children():
                if isinstance(layer, nn.ReLU):
                    setattr(parent, name, nn.LeakyReLU(inplace=layer.inplace))
        bound_layers(backbone, self.spectral_bound)
        return Classifier(backbone, classes)

    def fit_on(self, task: Task) -> None:
        train = task.outputs("train")
        self.means, index = class_means(train.features, train.labels)
        counts, width = index.bincount(), train.features.shape[1]
        rows = index.argsort(stable=True).split(counts.tolist())
        axes = [
            principal_axes(train.features, own, mean)
            for own, mean in zip(rows, self.means, strict=True)
        ]
        shares = counts.double() / len(index)
        mean_variance = shares @ torch.stack([variances.sum() for variances, _ in axes]) / width
        self.floor = self.ridge * (float(mean_variance) or 1.0)
        # Σ_c⁻¹ = (I − P Pᵀ) / floor. P has no more columns than the class has inputs, so that
        # many small classes take no more room than their features.
        self.projections = [
            directions.mul_((variances / (variances + self.floor)).sqrt())
            for variances, directions in axes
        ]
        log_volumes = torch.stack([(variances / self.floor).log1p().sum() for variances, _ in axes])
        log_volumes += width * math.log(2 * math.pi * self.floor)
        self.log_peaks = shares.log() - log_volumes / 2  # log π_c N(μ_c; μ_c, Σ_c)

    def predict(self, query: Query) -> Prediction:
        outputs = query.outputs()
        features, distances = outputs.features.double(), []
        for mean, projection in zip(self.means, self.projections, strict=True):
            offsets = features - mean
            explained = (offsets @ projection).square().sum(dim=1)
            distances.append((offsets.square().sum(dim=1) - explained) / self.floor)
        log_density = (self.log_peaks - torch.stack(distances, dim=1) / 2).logsumexp(dim=1)
        return Prediction(log_probabilities(outputs.logits), -log_density)


def principal_axes(features: Tensor, rows: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
    """The variances (rank,) and directions (width, rank) of these rows' sample covariance."""
    freedom, width = max(1, len(rows) - 1), len(mean)
    if len(rows) < width:
        directions, spreads, _ = torch.linalg.svd((features[rows] - mean).T, full_matrices=False)
        return spreads.square() / freedom, directions
    covariance = mean.new_zeros(width, width)
    for chunk in rows.split(CHUNK):
        centred = features[chunk] - mean
        covariance += centred.T @ centred / freedom
    variances, directions = torch.linalg.eigh(covariance)
    return variances.clamp_min(0), directions
