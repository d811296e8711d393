"""The Mahalanobis distance in the layers inside the network."""

import torch
from pydantic import PositiveFloat
from torch import Tensor

from uqbench import Layered, Outputs, Task

from .mahalanobis import class_means, pooled_whitening, squared_distances


class LayerMahalanobis(Layered):
    """A weighted sum of `mahalanobis` over layers, each on its mean over positions, h_l.

        Σ_l a_l min_c (h_l − μ_lc)ᵀ Σ_l⁻¹ (h_l − μ_lc)

    As in the paper, the weights a come from a logistic regression that tells the validation split
    from `validation_ood`. Without those they are all 1. The paper's input perturbation is left out.
    """

    name = "layer-mahalanobis"
    paper = "Lee et al. 2018, arXiv:1807.03888"
    note = "Its layers are weighted on `validation_ood`, if there is one."
    optional_splits = ("validation", "validation_ood")

    ridge: PositiveFloat | None = None
    """The ridge that is added to each Σ_l's diagonal, as a share of its mean variance. By default
    it is what `mahalanobis` would add."""

    def fit(self, train: Outputs) -> None:
        self.gaussians = {}
        for name, pooled in train.layers.items():
            layer = Outputs(pooled, train.logits, train.labels)
            means, index = class_means(layer)
            self.gaussians[name] = means, pooled_whitening(layer, means, index, self.ridge)
        self.weights = means.new_ones(len(self.gaussians))

    def fit_on(self, task: Task) -> None:
        super().fit_on(task)
        if {"validation", "validation_ood"} <= task.splits:
            splits = task.split("validation"), task.split("validation_ood")
            sides = [torch.cat([*map(self.distances, self.batches(each))]) for each in splits]
            self.weights = regression_weights(*sides)

    def uncertainty(self, outputs: Outputs) -> Tensor:
        return self.distances(outputs) @ self.weights

    def departures(self) -> list[str]:
        found = ["It does not perturb the input."]
        if hasattr(self, "weights") and (self.weights == 1).all():
            found.append("Its layers weigh the same, with no OoD data to regress them on.")
        return found

    def distances(self, outputs: Outputs) -> Tensor:
        """(batch, layers)"""
        layers = outputs.layers.items()
        nearest = [squared_distances(x, *self.gaussians[name]).amin(dim=1) for name, x in layers]
        return torch.stack(nearest, dim=1)


def regression_weights(inside: Tensor, outside: Tensor) -> Tensor:
    from sklearn.linear_model import LogisticRegression  # which takes a second

    both = torch.cat([inside, outside])
    scale = both.std(dim=0).clamp_min(1e-30)
    regression = LogisticRegression(class_weight="balanced", max_iter=1000)
    standardised = ((both - both.mean(dim=0)) / scale).cpu().numpy()
    regression.fit(standardised, [0] * len(inside) + [1] * len(outside))
    return torch.from_numpy(regression.coef_[0]).to(both.device) / scale
