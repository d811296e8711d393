"""Gradient descent for a linear head on short features, such as embeddings of length 1.

The head would need far more steps than the recipe has. So it trains as it would on longer features.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from uqbench.interface.model import Classifier, Model
from uqbench.interface.split import Split

LEAST_SCALE = 0.5
"""Of a feature, as the root of its mean square."""


class _Times(nn.Module):
    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, weight: Tensor) -> Tensor:
        return self.factor * weight


@contextmanager
def as_if_longer(model: Model, train: Split) -> Iterator[None]:
    """The factor goes on the head's weights, and stays in them, so the features are unchanged."""
    features, _ = train.take(torch.arange(0, len(train), 1 + len(train) // 1000))
    scale = float(features.square().mean().sqrt())
    if not (
        isinstance(model, Classifier) and type(model.head) is nn.Linear and 0 < scale < LEAST_SCALE
    ):
        yield
        return
    parametrize.register_parametrization(model.head, "weight", _Times(LEAST_SCALE / scale))
    yield
    parametrize.remove_parametrizations(model.head, "weight")
