"""The Mahalanobis distance to the nearest class, less that to the data as a whole."""

import torch
from pydantic import PositiveFloat
from torch import Tensor

from uqbench import Outputs, PostHoc

from .mahalanobis import class_means, pooled_whitening, squared_distances


class RelativeMahalanobis(PostHoc):
    """The Mahalanobis distance to the nearest class mean, less that to all the training data.

        min_c (f − μ_c)ᵀ Σ⁻¹ (f − μ_c) − (f − μ₀)ᵀ Σ₀⁻¹ (f − μ₀)

    Σ is pooled over the classes, and μ₀ and Σ₀ ignore the labels. The paper has no ridge. Here
    both covariances get the same one, so that it cancels where the classes do not differ.
    """

    name = "relative-mahalanobis"
    paper = "Ren et al. 2021, arXiv:2106.09022"

    ridge: PositiveFloat | None = None
    """The ridge that is added to both diagonals, as a share of Σ's mean variance. By default it is
    what `mahalanobis` would add."""

    def fit(self, train: Outputs) -> None:
        self.means, index = class_means(train)
        # The score is a small difference of two distances, in which float32 would show.
        whitening = pooled_whitening(train, self.means, index, self.ridge, exact=True)
        shares = index.bincount().double() / len(index)
        self.mean = shares @ self.means
        # Σ₀ is Σ plus the covariance of the class means. So the two distances differ only in the
        # few directions that those means span, and the rest need not be computed.
        offsets = shares.sqrt()[:, None] * (self.means - self.mean) @ whitening
        _, spreads, directions = torch.linalg.svd(offsets, full_matrices=False)
        self.whitening = whitening @ directions.T  # (width, at most classes)
        self.background_whitening = self.whitening / (1 + spreads.square()).sqrt()

    def uncertainty(self, outputs: Outputs) -> Tensor:
        nearest = squared_distances(outputs.features, self.means, self.whitening).amin(dim=1)
        background = (outputs.features.double() - self.mean) @ self.background_whitening
        return nearest - background.square().sum(dim=1)
