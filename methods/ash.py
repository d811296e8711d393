"""ASH: activation shaping."""

from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from uqbench import Outputs, PostHoc, Query

from ._features import PERCENTILES, energy_of, largest_of, negative_features, sharpening


class ASH(PostHoc):
    """The energy of the logits, once each input's smallest features are 0 and the rest reshaped.

        −log Σ_c exp(w_c · f̃ + b_c)

    With s₁ the sum of all features and s₂ that of the k that are kept, those stay as they are
    ("prune", ASH-P), all become s₁ / k ("binarise", ASH-B), or are multiplied by exp(s₁ / s₂)
    ("scale", ASH-S). The prediction is the unchanged classifier's.
    """

    name = "ash"
    paper = "Djurisic et al. 2023, arXiv:2209.09858"
    needs = ("logits", "last_layer")
    published_grid: ClassVar = {"percentile": PERCENTILES}

    percentile: Annotated[float, Field(ge=0, lt=100)] = 90
    """The percentage of each input's features that become 0."""
    variant: Literal["prune", "binarise", "scale"] = "scale"
    """How the other features are reshaped. OpenOOD takes "binarise"."""

    def uncertainty(self, outputs: Outputs) -> Tensor:
        features = outputs.features.double()
        kept, positions = largest_of(features, self.percentile)
        if self.variant == "binarise":
            kept = (features.sum(dim=1, keepdim=True) / kept.shape[1]).expand_as(kept)
        elif self.variant == "scale":
            kept = kept * sharpening(features, kept)
        return energy_of(torch.zeros_like(features).scatter(1, positions, kept), self.last_layer)

    def failed_assumption(self, query: Query) -> str | None:
        return negative_features(query)
