"""NCI: a detector inspired by neural collapse."""

from typing import ClassVar

from pydantic import NonNegativeFloat
from torch import Tensor

from uqbench import Outputs, PostHoc

from ._features import TINY, mean_of


class NCI(PostHoc):
    """How little the centred features point along the predicted class's weights, and how short.

        −w_ŷ · (f − μ) / ‖f − μ‖ − α ‖f‖₁

    μ is the mean training feature. The best α depends on the features' width and scale.
    """

    name = "nci"
    paper = "Liu and Qin 2025, arXiv:2311.01479"
    needs = ("logits", "last_layer")
    published_grid: ClassVar = {"norm_weight": [1e-4, 1e-3, 0.01, 0.1]}

    norm_weight: NonNegativeFloat = 1e-3
    """The weight α of the features' L1 norm."""

    def fit(self, train: Outputs) -> None:
        self.mean = mean_of(train)

    def uncertainty(self, outputs: Outputs) -> Tensor:
        centred = outputs.features - self.mean
        weights = self.last_layer.weight[outputs.logits.argmax(dim=1)]
        along = (centred * weights).sum(dim=1) / centred.norm(dim=1).clamp_min(TINY)
        return -along - self.norm_weight * outputs.features.double().abs().sum(dim=1)
