"""ReAct: rectified activations."""

import math
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field
from torch import Tensor

from uqbench import Outputs, PostHoc, Query

from ._features import negative_features

MOST_ENTRIES = 2**28  # beyond which evenly spaced inputs stand for all


class ReAct(PostHoc):
    """The energy of the logits, once unusually large features are clipped.

        −log Σ_c exp(w_c · min(f, t) + b_c)

    The threshold t is one quantile of all entries of the training features, where the authors'
    code takes about 2,000 validation images. The prediction is the unclipped classifier's.
    """

    name = "react"
    paper = "Sun et al. 2021, arXiv:2111.12797"
    needs = ("logits", "last_layer")
    published_grid: ClassVar = {"quantile": [0.85, 0.9, 0.95, 0.99]}

    quantile: Annotated[float, Field(gt=0, le=1)] = 0.9
    """The quantile of the training features that gives t."""

    def fit(self, train: Outputs) -> None:
        entries = train.count * train.take(slice(1)).features.numel()
        sample = train.take(slice(None, None, math.ceil(entries / MOST_ENTRIES)))
        # torch.quantile refuses more than 2**24 entries.
        self.threshold = float(np.quantile(sample.features.cpu().numpy(), self.quantile))

    def uncertainty(self, outputs: Outputs) -> Tensor:
        logits = self.last_layer(outputs.features.clamp_max(self.threshold))
        return -logits.double().logsumexp(dim=1)

    def failed_assumption(self, query: Query) -> str | None:
        return negative_features(query)
