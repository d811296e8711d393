"""WeiPer: weight perturbations of the class projections."""

import math
from collections.abc import Iterator
from typing import Annotated, ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from uqbench import Outputs, PostHoc, Query

FLOORS = 0.01, 0.025  # the authors' ε, which is added to each bin of the two histograms
MOST_WEIGHTS = 2**26  # repeats × classes × features, which take 0.25 GB
MOST_PRODUCTS = 2**39  # training inputs × weights, beyond which evenly spaced inputs stand for all
VALUES = 2**21  # perturbed logits that are held at a time
TINY = 1e-30  # stands in for a divisor of 0


class WeiPer(PostHoc):
    """How unusual the histograms of an input's features and of its perturbed logits are.

    The last layer is repeated r times, and each row w becomes w + δ ‖w‖ η, with η a random unit
    vector. That gives r × C logits z̃. This is the paper's main score, WeiPer+KLD:

        D(f) + λ₁ D(z̃) − λ₂ mean over the repeats of max_c softmax(z̃)_c

    D compares the smoothed histogram of a vector's entries with the training data's mean histogram,
    by the sum of the KL divergences in both directions. The bins span the training data's range.
    The defaults are the authors' for CIFAR-10. Their search has 3,600 candidates, so the grid here
    has only the values that it chose for their three ResNets.
    """

    name = "weiper"
    paper = "Granz, Heurich and Landgraf, NeurIPS 2024"
    needs = ("logits", "last_layer")
    published_grid: ClassVar = {
        "perturbation": [1.8, 2.4],
        "logit_weight": [0.1, 2.5],
        "probability_weight": [0.1, 0.25, 1],
        "feature_smoothing": [4, 40],
        "logit_smoothing": [15, 40],
    }
    unfitted_options = "logit_weight", "probability_weight", "feature_smoothing", "logit_smoothing"

    repeats: PositiveInt | None = None
    """The number r of perturbed layers. By default it is 100, or fewer if their weights would take
    more than 0.25 GB: 32 for 1,000 classes and 2,048 features."""
    perturbation: NonNegativeFloat = 1.8
    """The length δ of a perturbation, relative to that of the row."""
    bins: Annotated[int, Field(ge=2, le=10_000)] = 100
    """The number of bins in each histogram."""
    logit_weight: NonNegativeFloat = 2.5
    """The weight λ₁ of the perturbed logits' divergence."""
    probability_weight: NonNegativeFloat = 0.1
    """The weight λ₂ of the mean largest probability."""
    feature_smoothing: Annotated[int, Field(ge=1, le=1000)] = 4
    """The number of bins s₁ in the moving average of the features' histogram."""
    logit_smoothing: Annotated[int, Field(ge=1, le=1000)] = 15
    """The number of bins s₂ in the moving average of the perturbed logits' histogram."""

    def fit(self, train: Outputs) -> None:
        weight = self.last_layer.weight.detach()
        repeats = self.repeats or max(1, min(100, MOST_WEIGHTS // weight.numel()))
        lengths = self.perturbation * weight.norm(dim=1, keepdim=True)
        self.weights = weight.repeat(repeats, 1, 1)  # (repeats, classes, features)
        for layer in self.weights:
            layer += lengths * functional.normalize(torch.randn(weight.shape)).to(weight.device)
        step = math.ceil(train.count * self.weights.numel() / MOST_PRODUCTS)
        features = train.take(slice(None, None, step)).features
        ends = [[torch.stack(x.aminmax()) for x in both] for both in self.spaces(features)]
        self.ranges = [torch.stack(torch.cat(each).aminmax()) for each in zip(*ends, strict=True)]
        sums = [[x.sum(dim=0) for x in self.histograms(both)] for both in self.spaces(features)]
        self.usual = [torch.stack(x).sum(dim=0) / len(features) for x in zip(*sums, strict=True)]

    def uncertainty(self, outputs: Outputs) -> Tensor:
        return torch.cat([*map(self.score, self.spaces(outputs.features))])

    def failed_assumption(self, query: Query) -> str | None:
        if (width := self.weights.shape[2]) >= self.bins:
            return None
        return (
            f"It assumes enough features to fill a histogram, but this network has {width} for "
            f"{self.bins} bins. Its scores may be mostly noise."
        )

    def score(self, both: tuple[Tensor, Tensor]) -> Tensor:
        widths = self.feature_smoothing, self.logit_smoothing
        smooth = map(smoothed, self.histograms(both), widths)
        of_features, of_logits = map(divergence, smooth, self.usual, FLOORS)
        largest = both[1].softmax(dim=2).amax(dim=2).mean(dim=1).double()
        return of_features + self.logit_weight * of_logits - self.probability_weight * largest

    def spaces(self, features: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Some inputs at a time, their features and their logits (inputs, repeats, classes)."""
        repeats, classes, _ = self.weights.shape
        for part in features.split(max(64, VALUES // max(repeats * classes, features.shape[1]))):
            products = functional.linear(part, self.weights.flatten(0, 1))
            yield part, products.unflatten(1, (repeats, classes)) + self.last_layer.bias

    def histograms(self, both: tuple[Tensor, Tensor]) -> list[Tensor]:
        pairs = zip(both, self.ranges, strict=True)
        return [histogram(values.flatten(1), ends, self.bins) for values, ends in pairs]


def histogram(values: Tensor, ends: Tensor, bins: int) -> Tensor:
    """The share of each row's entries in each bin: (rows, bins). Those outside are in none."""
    low, high = ends.unbind()
    places = ((values - low) / (high - low).clamp_min(TINY) * bins).clamp(0, bins - 1).long()
    inside = ((values >= low) & (values <= high)).to(values.dtype)
    counts = values.new_zeros(len(values), bins).scatter_add(1, places.clamp_min(0), inside)
    return counts.double() / values.shape[1]


def smoothed(histograms: Tensor, width: int) -> Tensor:
    """A moving average, for which the first and the last bin go on beyond the ends."""
    bins, device = histograms.shape[1], histograms.device
    offsets = torch.arange(width, device=device) - (width - 1) // 2
    windows = (torch.arange(bins, device=device)[:, None] + offsets).clamp(0, bins - 1)
    return histograms[:, windows].mean(dim=2)


def divergence(histograms: Tensor, usual: Tensor, floor: float) -> Tensor:
    """KL(p ‖ q) + KL(q ‖ p)"""
    own, usual = ((x + floor) / (x + floor).sum(dim=-1, keepdim=True) for x in (histograms, usual))
    return ((own - usual) * (own / usual).log()).sum(dim=1)
