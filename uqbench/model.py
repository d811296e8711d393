"""What the training loop trains: a network, its loss and its hooks."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional

from uqbench.data.split import Split


@dataclass
class Outputs:
    """What a network gives for some inputs."""

    features: Tensor  # (inputs, width)
    logits: Tensor  # (inputs, classes)
    labels: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.long))
    """(inputs,) while fitting. Empty while predicting."""
    inputs: Tensor = field(default_factory=lambda: torch.empty(0))
    """The preprocessed inputs, for a post-hoc method that needs "inputs". Otherwise empty."""


@dataclass
class Batch:
    """One training step's data, preprocessed and augmented."""

    inputs: Tensor
    labels: Tensor
    step: int
    """Counts from 0 across epochs."""
    outliers: Tensor | None = None
    """As many auxiliary inputs, for a method that needs "auxiliary"."""


class Backbone(nn.Module):
    """The benchmark's network without a head: inputs to features (batch, width)."""

    def __init__(self, layers: nn.Module, width: int) -> None:
        super().__init__()
        self.layers = layers
        self.width = width

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layers(inputs)


class Model(nn.Module):
    """A network that says how it is trained.

    Keep all state in parameters and buffers: `state_dict` is all that a checkpoint or the cache
    holds. The hooks run in eval mode and without gradients.
    """

    def forward(self, inputs: Tensor) -> Outputs:
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        """The number to minimise. By default, the cross-entropy of the logits."""
        return functional.cross_entropy(self(batch.inputs).logits, batch.labels)

    def before_training(self, train: Split) -> None:
        """Runs once, before the first step."""

    def after_step(self, batch: Batch) -> None:
        """Runs after each step of the optimiser."""

    def after_training(self, train: Split) -> None:
        """Runs once, after the last step."""

    def monitor(self) -> dict[str, Tensor]:
        """Numbers to add to the training curves after each epoch."""
        return {}


class Classifier(Model):
    """A backbone and a linear layer."""

    def __init__(self, backbone: Backbone, classes: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = nn.Linear(backbone.width, classes)

    def forward(self, inputs: Tensor) -> Outputs:
        features = self.backbone(inputs)
        return Outputs(features, self.head(features))
