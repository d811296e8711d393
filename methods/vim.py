"""ViM: virtual-logit matching."""

from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from uqbench import BadInput, Outputs, PostHoc

from ._features import blocks_of, mean_of, total
from ._products import product, scatter

PUBLISHED_WIDTH = 2048  # of the ResNet-50 for which the grid's 1,000 was chosen


class ViM(PostHoc):
    """The size of the features outside their principal subspace, plus the energy of the logits z.

        α ‖Rᵀ (f − o)‖ − log Σ_c exp(z_c)

    The origin o = −W⁺b comes from the last layer. R spans what the D leading eigenvectors of the
    training features' second moment about o leave out. α makes the first term as large, on
    average over the training data, as the largest logit.

    The authors take D = 512 or 1,000 for wide networks. By default D is half the features' rank,
    so that narrow networks, dead units and small data sets leave a residual. α is kept positive.
    """

    name = "vim"
    paper = "Wang et al. 2022, arXiv:2203.10807"
    needs = ("logits", "last_layer")
    published_grid: ClassVar = {"dimension": [None, 256, 1000]}

    dimension: PositiveInt | None = None
    """The dimension D of the principal subspace."""

    def scaled_options(self, inputs: int, width: int) -> dict[str, Any]:
        share = min(inputs, width) / PUBLISHED_WIDTH  # few inputs span few dimensions
        return {"dimension": self.dimension and max(1, round(self.dimension * share))}

    def fit(self, train: Outputs) -> None:
        layer = self.last_layer
        self.origin = -torch.linalg.pinv(layer.weight.double()) @ layer.bias.double()
        mean, width = mean_of(train), len(self.origin)

        def centred(dtype: torch.dtype) -> Iterator[Tensor]:
            return (rows.to(dtype) - mean.to(dtype) for rows in blocks_of(train))

        moment, dtype = scatter(centred, train.count, mean)
        shift = mean - self.origin
        moment.addr_(shift, shift, alpha=train.count)
        sizes, directions = torch.linalg.eigh(moment)  # in rising order
        rank = int((sizes > 1e-12 * sizes[-1]).sum())
        if self.dimension is not None and self.dimension >= rank:
            raise BadInput(
                f"vim's dimension, {self.dimension}, leaves no residual: the training features "
                f"span only {rank} dimensions."
            )
        self.residual_space = directions[:, : width - (self.dimension or rank // 2)]
        space, offset = self.residual_space.T.to(dtype).contiguous(), shift @ self.residual_space
        lengths = (product(x, space.T).add_(offset.to(dtype)).norm(dim=1) for x in centred(dtype))
        typical = total(each.double().sum() for each in lengths) / train.count
        largest = train.collect(lambda chunk: chunk.logits.amax(dim=1))
        self.scale = largest.double().mean().abs() / typical.clamp_min(1e-30)

    def uncertainty(self, outputs: Outputs) -> Tensor:
        virtual_logit = self.scale * self.residuals(outputs.features)
        return virtual_logit - outputs.logits.double().logsumexp(dim=1)

    def residuals(self, features: Tensor) -> Tensor:
        return ((features.double() - self.origin) @ self.residual_space).norm(dim=1)
