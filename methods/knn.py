"""The distance to the k-th nearest training input, in feature space."""

import math
from typing import Any, ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional

from uqbench import BadInput, Outputs, PostHoc

from ._features import blocks_of, total
from ._products import product

PAIRS = 2**23  # of a query and a training input, compared at a time
BLOCK = 2**16  # training inputs that are searched at a time
GROUP = 32  # training inputs that are ruled out together, by the nearest of them
MARGIN = 8  # neighbours on each side of the k-th, whose order rounding may have changed
PUBLISHED_INPUTS = 50_000  # CIFAR's, the fewest that the grid was made for


class KNN(PostHoc):
    """The distance from the normalised features to their k-th nearest training neighbour.

        ‖z − z_(k)‖, with z = f / ‖f‖

    The search is exact, so it compares each test input with each training input, and the saved
    method holds every training feature. The authors take k = 50 for CIFAR-10's 50,000 images. On a
    small data set that would reach past a whole class, so by default k keeps their ratio.
    """

    name = "knn"
    paper = "Sun et al. 2022, arXiv:2204.06507"
    published_grid: ClassVar = {"neighbours": [None, 50, 100, 200, 500, 1000]}

    neighbours: PositiveInt | None = None
    """The rank k of the neighbour. By default it is one for every 1,000 training inputs, up to
    50."""
    normalise: bool = True
    """Whether the features are scaled to unit length."""

    def scaled_options(self, inputs: int, width: int) -> dict[str, Any]:
        share = inputs / PUBLISHED_INPUTS
        return {"neighbours": self.neighbours and max(1, round(self.neighbours * share))}

    def fit(self, train: Outputs) -> None:
        count = train.count
        self.k = self.neighbours or min(50, math.ceil(count / 1000))
        if self.k > count:
            raise BadInput(f"knn has {self.k} neighbours, but only {count} training inputs.")
        # Moved to the origin, so that products lose few digits.
        self.centre = total(self.points(rows).sum(dim=0) for rows in blocks_of(train)) / count
        self.bank, self.count = train.collect(self.entries), count

    def entries(self, chunk: Outputs) -> Tensor:
        """Rows [b, −‖b‖²/2], whose product with [z, 1] is largest for the nearest b."""
        count, width = chunk.features.shape
        rows = self.centre.new_zeros(GROUP * math.ceil(count / GROUP), width + 1)
        blocks = [*blocks_of(chunk)]
        for own, features in zip(rows[:count].split(len(blocks[0])), blocks, strict=True):
            points = self.points(features) - self.centre
            own[:, :-1], own[:, -1] = points, -points.norm(dim=1).square() / 2
        rows[count:, -1] = torch.finfo(rows.dtype).min  # these only fill the last group
        return rows

    def uncertainty(self, outputs: Outputs) -> Tensor:
        points = self.points(outputs.features) - self.centre
        rows = max(16, PAIRS // min(len(self.bank), BLOCK))
        return torch.cat([self.distances(chunk) for chunk in points.split(rows)])

    def departures(self) -> list[str]:
        return [] if self.normalise else ["Its features are not normalised."]

    def points(self, features: Tensor) -> Tensor:
        return functional.normalize(features, dim=1) if self.normalise else features

    def distances(self, points: Tensor) -> Tensor:
        first, last = max(0, self.k - 1 - MARGIN), min(self.count, self.k + MARGIN)
        candidates = self.nearest(functional.pad(points, (0, 1), value=1), last)[:, first:]
        # From differences, which unlike products stay accurate for close neighbours.
        distances = (self.bank[candidates, :-1] - points[:, None]).norm(dim=2)
        return distances.kthvalue(self.k - first, dim=1).values

    def nearest(self, queries: Tensor, count: int) -> Tensor:
        """Positions in the bank, the nearest first."""
        best, positions = [], []
        for start in range(0, len(self.bank), BLOCK):
            products = product(queries, self.bank[start : start + BLOCK].T)
            columns = largest(products, min(count, products.shape[1]))
            best.append(products.gather(1, columns))
            positions.append(start + columns)
        if len(best) == 1:
            return positions[0]
        return torch.cat(positions, 1).gather(1, torch.cat(best, 1).topk(count).indices)


def largest(values: Tensor, count: int) -> Tensor:
    """`values.topk(count).indices`, but sooner: they lie in the groups with the largest maxima."""
    groups = values.shape[1] // GROUP
    maxima = values.unflatten(1, (GROUP, groups)).amax(dim=1)  # (rows, groups)
    best = maxima.topk(min(count, groups), sorted=False).indices
    columns = (best[:, :, None] + groups * torch.arange(GROUP, device=values.device)).flatten(1)
    return columns.gather(1, values.gather(1, columns).topk(count).indices)
