"""Three scores that fail on different inputs, added on one scale."""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from uqbench import Outputs, PostHoc

from .knn import PAIRS
from .mahalanobis import class_means, pooled_whitening, squared_distances

SCALE_INPUTS = 2000  # training inputs, on which each term's deviation is measured


class Blend(PostHoc):
    """The sum of a neighbour distance, a Mahalanobis distance and the energy, each standardised.

        mean_{i ≤ k} ‖z − z_(i)‖        min_c ‖z − μ_c‖_Σ        −log Σ_c exp(logit_c)

    z = f / ‖f‖, and z_(i) is its i-th nearest training neighbour. Σ is pooled over classes, with
    a large ridge. Each term is standardised by its mean and deviation on the training data, where
    an input is not its own neighbour. The distances find inputs that are unlike the training data,
    and the energy those that resemble it but fit no class. So the sum fails badly less often than
    one of them, although it is not always the best.

    This is uqbench's own combination, for engineers who cannot foresee their OoD inputs. Its form
    was chosen on frozen ResNet-18 and DINOv2 features of CIFAR-10 and TrashNet, against other OoD
    data than the benchmark's.
    """

    name = "blend"
    needs = ("logits",)

    neighbours: PositiveInt = 5
    """The number of neighbours, k."""
    ridge: PositiveFloat = 1.0
    """The ridge that is added to Σ's diagonal, as a share of the mean variance."""

    def fit(self, train: Outputs) -> None:
        self.bank = train.collect(directions)
        self.means, index = class_means(train, directions)
        self.whitening = pooled_whitening(train, self.means, index, self.ridge, directions)
        rows = torch.randperm(len(index), generator=torch.Generator().manual_seed(0))[:SCALE_INPUTS]
        terms = self.terms(train.take(rows), skipped=1)
        self.centre, deviation = terms.mean(dim=0), terms.std(dim=0)
        self.scale = torch.where(deviation > 1e-6, deviation, 1)  # a term may be constant

    def uncertainty(self, outputs: Outputs) -> Tensor:
        return ((self.terms(outputs) - self.centre) / self.scale).sum(dim=1)

    def terms(self, outputs: Outputs, skipped: int = 0) -> Tensor:
        """(inputs, 3) The `skipped` nearest neighbours do not count."""
        points = directions(outputs)
        count = min(self.neighbours, len(self.bank) - 1) + skipped
        distances = []
        for chunk in points.split(max(16, PAIRS // len(self.bank))):
            nearest = (chunk @ self.bank.T).topk(count).indices[:, skipped:]
            distances.append((self.bank[nearest] - chunk[:, None]).norm(dim=2).mean(dim=1))
        to_a_class = squared_distances(points, self.means, self.whitening).amin(dim=1).sqrt()
        energy = -outputs.logits.double().logsumexp(dim=1)
        return torch.stack([torch.cat(distances).double(), to_a_class, energy], dim=1)


def directions(outputs: Outputs) -> Tensor:
    return functional.normalize(outputs.features, dim=1)
