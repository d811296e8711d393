"""The Mahalanobis distance to the nearest class mean."""

from collections.abc import Callable, Iterator

import torch
from pydantic import PositiveFloat
from torch import Tensor

from uqbench import Outputs, PostHoc

from ._products import BLOCK, scatter

LEAST_RIDGE = 1e-6  # which keeps dead units and small classes finite
ENOUGH_PER_FEATURE = 2  # degrees of freedom, under which a covariance is shrunk

Points = Callable[[Outputs], Tensor]


def features_of(outputs: Outputs) -> Tensor:
    return outputs.features


def with_index(train: Outputs, points: Points, index: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The points of each block, and its part of `index`."""
    for start in range(0, len(index), BLOCK):
        rows = slice(start, start + BLOCK)
        yield points(train.take(rows)), index[rows]


def class_means(train: Outputs, points: Points = features_of) -> tuple[Tensor, Tensor]:
    """The float64 mean of each class that occurs, and each row's index into those means."""
    _, index, counts = train.labels.unique(return_inverse=True, return_counts=True)
    width = points(train.take(slice(1))).shape[1]
    sums = index.new_zeros(len(counts), width, dtype=torch.float64)
    for rows, classes in with_index(train, points, index):
        sums.index_add_(0, classes, rows.double())
    return sums / counts[:, None], index


def shrinkage(variances: Tensor, width: int, freedom: int) -> float:
    """The ridge, as a share of the mean variance, for a covariance with these eigenvalues.

    From few inputs, a covariance is near zero in directions where new inputs are not. Then this is
    the oracle approximating shrinkage of Chen et al. 2010 (arXiv:0907.4698), up to a factor on Σ.
    """
    total, squares = float(variances.sum()), float(variances.square().sum())
    if freedom >= ENOUGH_PER_FEATURE * width:
        return LEAST_RIDGE
    spread = (freedom + 1) * (squares - total**2 / width)
    share = min((squares + total**2) / spread, 0.999) if spread > 0 else 0.999
    return max(share / (1 - share), LEAST_RIDGE)


def pooled_whitening(
    train: Outputs,
    means: Tensor,
    index: Tensor,
    ridge: float | None,
    points: Points = features_of,
    steady: bool = False,
    exact: bool = False,
) -> Tensor:
    """A matrix A with ‖(f − μ) A‖² = (f − μ)ᵀ Σ⁻¹ (f − μ), for Σ pooled around the means."""

    def centred(dtype: torch.dtype) -> Iterator[Tensor]:
        centres = means.to(dtype)
        return (rows.to(dtype) - centres[own] for rows, own in with_index(train, points, index))

    total, _ = scatter(centred, len(index), means, exact)
    variances, directions = torch.linalg.eigh(total / len(index))
    if ridge is None:
        ridge = shrinkage(variances, len(variances), len(index) - len(means))
        if steady and ridge > LEAST_RIDGE:
            # More inputs shrink less, which lengthens distances. This factor changes no ranking,
            # and undoes that, so that a threshold from a fit on most of the data holds for all.
            directions = directions * (ridge / (1 + ridge)) ** 0.25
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

    ridge: PositiveFloat | None = None
    """The ridge that is added to Σ's diagonal, as a share of the mean variance. By default it is
    1e-6. But with fewer than two training inputs for each feature, not counting one a class, Σ is
    near zero in directions where new inputs are not. The default is then the oracle approximating
    shrinkage of Chen et al. 2010, as in scikit-learn's `OAS`, up to a constant factor on the
    scores."""

    def fit(self, train: Outputs) -> None:
        self.means, index = class_means(train, self.points)
        self.whitening = pooled_whitening(
            train, self.means, index, self.ridge, self.points, steady=True
        )

    def uncertainty(self, outputs: Outputs) -> Tensor:
        return squared_distances(self.points(outputs), self.means, self.whitening).amin(dim=1)

    def departures(self) -> list[str]:
        return ["It reads only the last features, and does not perturb the input."]

    def points(self, outputs: Outputs) -> Tensor:
        return outputs.features
