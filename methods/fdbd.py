"""fDBD: the fast decision-boundary distance."""

from typing import ClassVar

import torch
from torch import Tensor

from uqbench import Outputs, PostHoc

from ._features import TINY, mean_of


class FDBD(PostHoc):
    """The mean distance from the features to the decision boundaries, relative to their spread.

        −mean_{c ≠ ŷ} (z_ŷ − z_c) / ‖w_ŷ − w_c‖ / ‖f − μ‖

    μ is the mean training feature. OpenOOD also tries ‖f‖ as the divisor, on validation data.
    """

    name = "fdbd"
    paper = "Liu and Qin 2024, arXiv:2312.11536"
    needs = ("logits", "last_layer")
    published_grid: ClassVar = {"centred": [True, False]}

    centred: bool = True
    """Whether the divisor is ‖f − μ‖, or else ‖f‖."""

    def fit(self, train: Outputs) -> None:
        weight = self.last_layer.weight.double()
        self.mean = mean_of(train)
        gaps = torch.cdist(weight, weight, compute_mode="donot_use_mm_for_euclid_dist")
        self.inverse_gaps = torch.where(gaps > 0, 1 / gaps, 0)  # (classes, classes)

    def uncertainty(self, outputs: Outputs) -> Tensor:
        logits = outputs.logits.double()
        largest, predicted = logits.max(dim=1)
        distances = (largest[:, None] - logits) * self.inverse_gaps[predicted]
        offsets = outputs.features - self.mean if self.centred else outputs.features.double()
        return -distances.sum(dim=1) / (logits.shape[1] - 1) / offsets.norm(dim=1).clamp_min(TINY)

    def departures(self) -> list[str]:
        if self.centred:
            return []
        return ["It divides by the features' length, and not by their distance from the mean."]
