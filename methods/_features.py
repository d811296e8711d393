"""What the methods that reshape or centre the features share."""

from collections.abc import Iterable, Iterator
from functools import reduce

from torch import Tensor, nn
from torch.nn import functional

from uqbench import Outputs, Query

from ._products import BLOCK

PERCENTILES = [65, 70, 75, 80, 85, 90, 95]
TINY = 1e-30  # stands in for a divisor of 0


def blocks_of(train: Outputs) -> Iterator[Tensor]:
    """Its features, in parts that stay in the processor's cache."""
    return (rows for chunk in train.chunks() for rows in chunk.features.split(BLOCK))


def total(parts: Iterable[Tensor]) -> Tensor:
    """Summed in place: small results that stay between large ones would fragment the heap."""
    return reduce(Tensor.add_, parts)


def mean_of(train: Outputs) -> Tensor:
    """Of the features, in float64."""
    return total(rows.double().sum(dim=0) for rows in blocks_of(train)) / train.count


def energy_of(features: Tensor, layer: nn.Linear) -> Tensor:
    logits = functional.linear(features.double(), layer.weight.double(), layer.bias.double())
    return -logits.logsumexp(dim=1)


def largest_of(features: Tensor, percentile: float) -> tuple[Tensor, Tensor]:
    """The values and the positions of each row's entries above that percentile."""
    width = features.shape[1]
    return features.topk(max(1, width - round(width * percentile / 100)), dim=1)


def sharpening(features: Tensor, largest: Tensor) -> Tensor:
    """exp(Σ f / Σ of the largest f), as (batch, 1). The limit is for sums that nearly cancel."""
    ratio = features.sum(dim=1) / largest.sum(dim=1).abs().clamp_min(TINY)
    return ratio.clamp(-100, 100).exp()[:, None]


def negative_features(query: Query) -> str | None:
    if share := float((query.outputs().features < 0).float().mean()):
        return (
            "It assumes features that are not negative, as after a ReLU, but this network has "
            f"negative ones{', in over a quarter of the entries' if share > 0.25 else ''}. Its "
            "scores may mean little."
        )
    return None
