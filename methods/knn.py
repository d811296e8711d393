"""The distance to the k-th nearest training input, in feature space."""

import math

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional

from uqbench import BadInput, Outputs, PostHoc

PAIRS = 2**23  # of a query and a training input, compared at a time
GROUP = 32  # training inputs that are ruled out together, by the nearest of them
MARGIN = 8  # neighbours on each side of the k-th, whose order rounding may have changed


class KNN(PostHoc):
    """The distance from the normalised features to their k-th nearest training neighbour.

        ‖z − z_(k)‖, with z = f / ‖f‖

    The search is exact. The authors take k = 50 for CIFAR-10's 50,000 images. On a small data
    set that would reach past a whole class, so by default k keeps their ratio, up to 50.
    """

    name = "knn"
    paper = "Sun et al. 2022, arXiv:2204.06507"

    neighbours: PositiveInt | None = None  # k
    normalise: bool = True

    def fit(self, train: Outputs) -> None:
        count, width = train.features.shape
        self.k = self.neighbours or min(50, math.ceil(count / 1000))
        if self.k > count:
            raise BadInput(f"knn has {self.k} neighbours, but only {count} training inputs.")
        points = self.points(train.features)
        self.centre = points.mean(dim=0)  # moved to the origin, so that products lose few digits
        # Rows [b, −‖b‖²/2], whose product with [z, 1] is largest for the nearest b.
        self.bank = points.new_zeros(GROUP * math.ceil(count / GROUP), width + 1)
        centred = torch.sub(points, self.centre, out=self.bank[:count, :-1])
        self.bank[:count, -1] = -centred.norm(dim=1).square() / 2
        self.bank[count:, -1] = torch.finfo(points.dtype).min  # these only fill the last group
        self.count = count

    def uncertainty(self, outputs: Outputs) -> Tensor:
        points = self.points(outputs.features) - self.centre
        rows = max(16, PAIRS // len(self.bank))
        return torch.cat([self.distances(chunk) for chunk in points.split(rows)])

    def points(self, features: Tensor) -> Tensor:
        return functional.normalize(features, dim=1) if self.normalise else features

    def distances(self, points: Tensor) -> Tensor:
        first, last = max(0, self.k - 1 - MARGIN), min(self.count, self.k + MARGIN)
        candidates = largest(functional.pad(points, (0, 1), value=1) @ self.bank.T, last)[:, first:]
        # From differences, which unlike products stay accurate for close neighbours.
        distances = (self.bank[candidates, :-1] - points[:, None]).norm(dim=2)
        return distances.kthvalue(self.k - first, dim=1).values


def largest(values: Tensor, count: int) -> Tensor:
    """`values.topk(count).indices`, but sooner: they lie in the groups with the largest maxima."""
    groups = values.shape[1] // GROUP
    maxima = values.unflatten(1, (GROUP, groups)).amax(dim=1)  # (rows, groups)
    best = maxima.topk(min(count, groups), sorted=False).indices
    columns = (best[:, :, None] + groups * torch.arange(GROUP, device=values.device)).flatten(1)
    return columns.gather(1, values.gather(1, columns).topk(count).indices)
