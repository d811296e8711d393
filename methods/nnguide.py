"""NNGuide: the energy, guided by the nearest neighbours."""

from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn import functional

from uqbench import BadInput, Outputs, PostHoc, Query

SMALLEST_BANK = 500  # which is the authors' 1% of CIFAR-10


class NNGuide(PostHoc):
    """The energy, times the similarity to the nearest confident training inputs.

        −s(x) · mean of the k largest s(x_i) cos(f, f_i), with s = log Σ_c exp(z_c)

    The x_i are a random share of the training data, and here at least 500 inputs.
    """

    name = "nnguide"
    paper = "Park et al. 2023, arXiv:2309.14888"
    needs = ("logits", "raw_logits")

    neighbours: PositiveInt = 10
    """The number of neighbours, k. The authors take 10, and OpenOOD 100."""
    share: Annotated[float, Field(gt=0, le=1)] = 0.01
    """The share of the training data that is kept."""

    def fit(self, train: Outputs) -> None:
        count = train.count
        order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
        rows = order[: max(SMALLEST_BANK, round(self.share * count))]
        if self.neighbours > len(rows):
            raise BadInput(f"nnguide has {self.neighbours} neighbours, of only {len(rows)} inputs.")
        sample = train.take(rows)
        self.bank = directions(sample.features) * strength(sample.logits)[:, None]

    def uncertainty(self, outputs: Outputs) -> Tensor:
        similarities = directions(outputs.features) @ self.bank.T
        guidance = similarities.topk(self.neighbours, dim=1).values.mean(dim=1)
        return -guidance * strength(outputs.logits)

    def failed_assumption(self, query: Query) -> str | None:
        if (strength(query.outputs().logits) > 1e-3).all():
            return None
        return (
            "It assumes that log Σ exp z is positive, which it is not for some ID inputs. That "
            "happens when log probabilities stand in for the logits."
        )


def directions(features: Tensor) -> Tensor:
    return functional.normalize(features.double(), dim=1)


def strength(logits: Tensor) -> Tensor:
    return logits.double().logsumexp(dim=1)
