"""The Mahalanobis distance to the nearest class mean."""

import torch
from pydantic import PositiveFloat
from torch import Tensor

from uqbench import Outputs, PostHoc

CHUNK = 8192  # rows held in float64 at a time


def class_means(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The float64 mean of each class that occurs, and each row's index into those means."""
    _, index, counts = labels.unique(return_inverse=True, return_counts=True)
    sums = features.new_zeros(len(counts), features.shape[1], dtype=torch.float64)
    for rows, classes in zip(features.split(CHUNK), index.split(CHUNK), strict=True):
        sums.index_add_(0, classes, rows.double())
    return sums / counts[:, None], index


def pooled_whitening(features: Tensor, means: Tensor, index: Tensor, ridge: float) -> Tensor:
    """A matrix A with ‖(f − μ) A‖² = (f − μ)ᵀ Σ⁻¹ (f − μ), for Σ pooled around the means."""
    covariance = means.new_zeros(features.shape[1], features.shape[1])
    for rows, classes in zip(features.split(CHUNK), index.split(CHUNK), strict=True):
        centred = rows.double() - means[classes]
        covariance += centred.T @ centred / len(features)
    variances, directions = torch.linalg.eigh(covariance)
    # The ridge follows the features' scale. It keeps dead units and small classes finite.
    scale = variances.mean() if variances.mean() > 0 else 1.0
    return directions / (variances.clamp_min(0) + ridge * scale).sqrt()


def squared_distances(features: Tensor, means: Tensor, whitening: Tensor) -> Tensor:
    """(batch, classes)"""
    centre = means.mean(dim=0)  # subtracted first, so that large features lose no digits
    return torch.cdist((features.double() - centre) @ whitening, (means - centre) @ whitening) ** 2


class Mahalanobis(PostHoc):
    """The least squared Mahalanobis distance from the features to a class mean.

        min_c (f − μ_c)ᵀ Σ⁻¹ (f − μ_c)

    Σ is one covariance, pooled over the classes. The paper's input perturbation and regression
    over layers are left out, since both are tuned on OoD data.
    """

    name = "mahalanobis"
    paper = "Lee et al. 2018, arXiv:1807.03888"

    ridge: PositiveFloat = 1e-6  # added to Σ's diagonal, as a share of the mean variance

    def fit(self, train: Outputs) -> None:
        self.means, index = class_means(train.features, train.labels)
        self.whitening = pooled_whitening(train.features, self.means, index, self.ridge)

    def uncertainty(self, outputs: Outputs) -> Tensor:
        return squared_distances(outputs.features, self.means, self.whitening).amin(dim=1)
