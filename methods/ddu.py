"""DDU: deep deterministic uncertainty."""

import math
import statistics

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from uqbench import (
    Backbone,
    Classifier,
    Method,
    Model,
    Outputs,
    Prediction,
    Query,
    Task,
    entropy,
    log_probabilities,
)

from ._spectral import bound_layers, without_shortcuts
from .mahalanobis import class_means, shrinkage

CHUNK = 8192  # rows of a class that are held in float64 at a time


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
    scoring_options = ("ridge",)

    spectral_bound: PositiveFloat = 3.0
    """The largest spectral norm of a linear layer or a convolution."""
    ridge: PositiveFloat | None = None
    """The ridge that is added to each Σ_c's diagonal, as a share of the mean variance. By default
    it is the median, over the classes, of what `mahalanobis` would add."""

    def build(self, backbone: Backbone, classes: int) -> Model:
        for parent in list(backbone.modules()):
            for name, layer in parent.named_children():
                if isinstance(layer, nn.ReLU):
                    setattr(parent, name, nn.LeakyReLU(inplace=layer.inplace))
        bound_layers(backbone, self.spectral_bound)
        return Classifier(backbone, classes)

    def fit_on(self, task: Task) -> None:
        train = task.outputs("train")
        self.means, index = class_means(train)
        counts, width = index.bincount(), self.means.shape[1]
        rows = index.argsort(stable=True).split(counts.tolist())
        self.axes = [
            principal_axes(train, own, mean) for own, mean in zip(rows, self.means, strict=True)
        ]
        shares = counts.double() / len(index)
        spectra = [variances for variances, _ in self.axes]
        mean_variance = shares @ torch.stack([variances.sum() for variances in spectra]) / width
        ridge = self.ridge or statistics.median_low(
            shrinkage(each, width, len(own) - 1) for each, own in zip(spectra, rows, strict=True)
        )
        self.floor = ridge * (float(mean_variance) or 1.0)
        log_volumes = torch.stack([(variances / self.floor).log1p().sum() for variances in spectra])
        log_volumes += width * math.log(2 * math.pi * self.floor)
        self.log_peaks = shares.log() - log_volumes / 2  # log π_c N(μ_c; μ_c, Σ_c)

    def predict(self, query: Query) -> Prediction:
        outputs = query.outputs()
        features = outputs.features.double()
        # Filled in place: a small result for each of many classes would fragment the heap.
        distances = features.new_empty(len(self.means), len(features))
        for distance, mean, (variances, directions) in zip(
            distances, self.means, self.axes, strict=True
        ):
            offsets, directions = features - mean, directions.double()
            along = offsets @ directions
            distance.copy_(along.square() @ (1 / (variances + self.floor)))
            if len(variances) < len(mean):  # in the other directions, only the ridge is left
                distance += (offsets - along @ directions.T).square().sum(dim=1) / self.floor
        log_density = (self.log_peaks - distances.T / 2).logsumexp(dim=1)
        logs = log_probabilities(outputs.logits)
        return Prediction(logs, -log_density, aleatoric=entropy(logs), epistemic=-log_density)

    def departures(self) -> list[str]:
        return super().departures() + without_shortcuts(self.trained_backbone)


def principal_axes(train: Outputs, rows: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
    """The variances (rank,) and directions (width, rank) of these rows' sample covariance.

    With no more directions than rows, in float32, all classes take no more room than the features.
    """
    freedom, width = max(1, len(rows) - 1), len(mean)
    if len(rows) < width:
        directions, spreads, _ = torch.linalg.svd(
            (train.take(rows).features - mean).T, full_matrices=False
        )
        return spreads.square() / freedom, directions.float()
    covariance = mean.new_zeros(width, width)
    for chunk in rows.split(CHUNK):
        centred = train.take(chunk).features - mean
        covariance += centred.T @ centred / freedom
    variances, directions = torch.linalg.eigh(covariance)
    return variances.clamp_min(0), directions.float()
