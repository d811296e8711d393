"""DICE: directed sparsification."""

from typing import Annotated

import numpy as np
from pydantic import Field
from torch import Tensor

from uqbench import Outputs, PostHoc, Query

from ._features import mean_of, negative_features


class DICE(PostHoc):
    """The energy of the logits, with only the weights that contribute most on average.

        −log Σ_c exp((M ⊙ W)_c · f + b_c), where M_cj = [W_cj μ_j > t]

    μ is the mean training feature, and t a percentile of all the products W_cj μ_j.
    """

    name = "dice"
    paper = "Sun and Li 2022, arXiv:2111.09805"
    needs = ("logits", "last_layer")

    percentile: Annotated[float, Field(ge=0, lt=100)] = 90
    """The percentage of the weights that become 0."""

    def fit(self, train: Outputs) -> None:
        weight = self.last_layer.weight.double()
        contributions = weight * mean_of(train)
        threshold = float(np.percentile(contributions.cpu().numpy(), self.percentile))
        self.weight = weight * (contributions > threshold)

    def uncertainty(self, outputs: Outputs) -> Tensor:
        logits = outputs.features.double() @ self.weight.T + self.last_layer.bias
        return -logits.logsumexp(dim=1)

    def failed_assumption(self, query: Query) -> str | None:
        return negative_features(query)
