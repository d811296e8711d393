"""SCALE: activation scaling."""

from typing import Annotated, ClassVar

from pydantic import Field
from torch import Tensor

from uqbench import Outputs, PostHoc, Query

from ._features import PERCENTILES, energy_of, largest_of, negative_features, sharpening


class Scale(PostHoc):
    """The energy of the logits for the features f · exp(Σ f / Σ of the largest f).

    The largest are those above a percentile of the input's own. Unlike `ash`, it zeroes none.
    """

    name = "scale"
    paper = "Xu et al. 2024, arXiv:2310.00227"
    needs = ("logits", "last_layer")
    published_grid: ClassVar = {"percentile": PERCENTILES}

    percentile: Annotated[float, Field(ge=0, lt=100)] = 85
    """The percentile above which a feature counts among the largest."""

    def uncertainty(self, outputs: Outputs) -> Tensor:
        features = outputs.features.double()
        largest, _ = largest_of(features, self.percentile)
        return energy_of(features * sharpening(features, largest), self.last_layer)

    def failed_assumption(self, query: Query) -> str | None:
        return negative_features(query)
