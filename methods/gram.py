"""Gram matrices of the layers inside the network."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from uqbench import BadInput, Layered, Outputs, Query, Task, log_probabilities

VALUES = 2**18  # raised to their powers at a time on a CPU, so that they stay in its cache
MOST_RANGES = 2**26  # classes × powers × channels, whose bounds take 0.5 GB
OFFSET = 1e-6  # the authors', which keeps a bound of 0 from dividing


class Gram(Layered):
    """How far each layer's Gram matrices fall outside the predicted class's training range.

    For a layer's output F (channels × positions) and each power p, g holds the sums of the rows of
    F^p (F^p)ᵀ, to the power 1/p. With the least and the greatest g of the training inputs that are
    predicted as ŷ, the layer's deviation and the score are

        δ_l = Σ (least − g)₊ / |least| + (g − greatest)₊ / |greatest|        Σ_l δ_l / E[δ_l]

    As in the paper, it reads every convolution and activation, and any linear layer but the head.
    Where classes × powers × channels would pass 2²⁶, as for a ResNet-50 on ImageNet, their ranges
    would not fit in memory, and it reads the end of each main block instead.

    As in the authors' code, δ is divided by the largest probability. They take E from a tenth of
    the test set. Here it comes from a tenth of the training inputs, which sets no range.
    """

    name = "gram"
    paper = "Sastry and Oore 2020, arXiv:1912.12510"
    needs = ("logits",)
    saved_without: ClassVar = {"every_layer": False}

    every_layer: bool = True
    """Whether it reads every layer. Otherwise it reads the ends of the main blocks, which is
    quicker. `layers` takes the place of either."""
    powers: Annotated[int, Field(ge=1, le=20)] = 5
    """The highest power p. OpenOOD takes 5, and the paper 10."""
    by_confidence: bool = True
    """Whether δ is divided by the largest probability."""

    def most_channels(self, classes: int) -> int:
        return MOST_RANGES // (classes * self.powers) if self.every_layer else 0

    def reduce(self, maps: Tensor) -> Tensor:
        size = max(1, VALUES // maps[0].numel()) if maps.is_cpu else len(maps)
        return torch.cat([row_sums(part, self.powers) for part in maps.split(size)])

    def fit_on(self, task: Task) -> None:
        train = task.split("train")
        rows = self.training_rows(train)
        if len(rows) < 2:
            raise BadInput("gram needs two training inputs or more.")
        held_out, ranged = rows.tensor_split([max(1, len(rows) // 10)])
        self.least: dict[str, Tensor] = {}  # by layer: (classes, powers × channels)
        self.greatest: dict[str, Tensor] = {}
        for outputs in self.batches(train, ranged.sort().values):
            predicted = outputs.logits.argmax(dim=1)[:, None]
            for name, values in outputs.layers.items():
                if name not in self.least:
                    self.least[name] = values.new_full((task.classes, values.shape[1]), torch.inf)
                    self.greatest[name] = -self.least[name]
                self.least[name].scatter_reduce_(0, predicted.expand_as(values), values, "amin")
                self.greatest[name].scatter_reduce_(0, predicted.expand_as(values), values, "amax")
        for name, least in self.least.items():
            unseen, greatest = least[:, :1].isinf(), self.greatest[name]
            self.least[name] = torch.where(unseen, least.amin(dim=0), least)
            self.greatest[name] = torch.where(unseen, greatest.amax(dim=0), greatest)
        self.unseen = int(unseen.sum())
        usual = torch.cat([self.deviations(x) for x in self.batches(train, held_out)]).mean(dim=0)
        self.usual = torch.where(usual > 0, usual, 1)

    def uncertainty(self, outputs: Outputs) -> Tensor:
        return (self.deviations(outputs) / self.usual).sum(dim=1)

    def deviations(self, outputs: Outputs) -> Tensor:
        """δ: (batch, layers)"""
        log_confidence, predicted = log_probabilities(outputs.logits).max(dim=1)
        deviations = []
        for name, values in outputs.layers.items():
            least, greatest = self.least[name][predicted], self.greatest[name][predicted]
            below = (least - values).relu() / (least.abs() + OFFSET)
            above = (values - greatest).relu() / (greatest.abs() + OFFSET)
            deviations.append((below + above).double().sum(dim=1))
        stacked = torch.stack(deviations, dim=1)
        return stacked / log_confidence.exp()[:, None] if self.by_confidence else stacked

    def departures(self) -> list[str]:
        complete = self.reads_every_layer
        if complete is None:  # before it has a network, the options are all that it knows
            complete = self.every_layer and not self.layers
        if complete:
            return []
        return ["It reads only some layers, and not every convolution and activation."]

    def failed_assumption(self, query: Query) -> str | None:
        if not self.unseen:
            return None
        return (
            f"For {self.unseen} of the classes, no training input is predicted as such, so those "
            "take the range of all the others."
        )


def row_sums(maps: Tensor, powers: int) -> Tensor:
    """g: (batch, powers × channels). A row's sum is Σ_s F_cs Σ_d F_ds, so no matrix is formed."""
    largest = maps.abs().amax(dim=(1, 2), keepdim=True).clamp_min(1e-12)
    scaled = raised = (maps / largest).mT.contiguous()  # so that high powers do not overflow
    sums = []
    for power in range(powers):
        raised = raised * scaled if power else scaled
        sums.append(raised.sum(dim=2)[:, None] @ raised)
    stacked = torch.cat(sums, dim=1)
    roots = 1 / torch.arange(1, powers + 1, device=maps.device)[:, None]
    return (stacked.sign() * stacked.abs() ** roots * largest**2).flatten(1)
