"""GEN: a generalised entropy."""

from typing import Any, ClassVar

from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from uqbench import Outputs, PostHoc, log_probabilities


class GEN(PostHoc):
    """A generalised entropy of the M largest probabilities: Σ p^γ (1 − p)^γ.

    A small γ magnifies probabilities near 0 and 1, so they are taken as logarithms in float64.
    """

    name = "gen"
    paper = "Liu, Lochman and Zach, CVPR 2023"
    needs = ("logits",)
    published_grid: ClassVar = {
        "power": [0.01, 0.1, 0.5, 1, 2, 5, 10],
        "largest": [10, 50, 100, 200, 500, 1000],
    }

    power: PositiveFloat = 0.1
    """The exponent γ of the probabilities."""
    largest: PositiveInt = 100
    """The number of probabilities that count, M. With fewer classes, all count."""

    @classmethod
    def grid_for(cls, classes: int) -> dict[str, list[Any]]:
        distinct = {min(count, classes) for count in cls.published_grid["largest"]}
        return cls.published_grid | {"largest": sorted(distinct)}

    def uncertainty(self, outputs: Outputs) -> Tensor:
        logs = log_probabilities(outputs.logits)
        logs = logs.topk(min(self.largest, logs.shape[1]), dim=1).values
        return (self.power * (logs + (-logs.expm1()).log())).exp().sum(dim=1)
