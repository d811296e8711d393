"""What the training loop trains: a network, its loss and its hooks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn import functional

from uqbench.interface.positions import Padding
from uqbench.interface.split import Split, sent
from uqbench.messages.errors import Unmet
from uqbench.store.mapped import Pile

CHUNK = 8192


@dataclass
class Outputs:
    """What a network gives for some inputs."""

    features: Tensor  # (inputs, width)
    logits: Tensor  # (inputs, classes)
    labels: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.long))
    """(inputs,) while fitting. Empty while predicting."""
    inputs: Tensor = field(default_factory=lambda: torch.empty(0))
    """The preprocessed inputs, for a post-hoc method that needs "inputs". Otherwise empty."""
    layers: dict[str, Tensor] = field(default_factory=dict)
    """For a `Layered` method: by name, what its `reduce` made of each layer's output."""

    def take(self, rows: Tensor | slice) -> "Outputs":
        """Those of some of the inputs. Like slices of a tensor, they may share its memory."""
        features, logits = (x if x is None else x[rows] for x in (self.features, self.logits))
        labels, inputs = (x[rows] if len(x) else x for x in (self.labels, self.inputs))
        layers = {name: values[rows] for name, values in self.layers.items()}
        return Outputs(features, logits, labels, inputs, layers)

    def chunks(self) -> Iterator["Outputs"]:
        """A few thousand inputs at a time, so that a fit needs little memory on any device."""
        return (self.take(slice(at, at + CHUNK)) for at in range(0, self.count, CHUNK))

    def collect(self, function: Callable[["Outputs"], Tensor]) -> Tensor:
        """`function` of each chunk, joined. On the CPU, a large result is kept in a mapped file."""
        first = next(parts := map(function, self.chunks()))
        return Pile(chain([first], parts)).whole() if first.is_cpu else torch.cat([first, *parts])

    @property
    def has_features(self) -> bool:
        """Where a classifier's are unknown, the engine holds features of the width 0."""
        return self.features is not None and self.features.shape[-1] > 0

    @property
    def count(self) -> int:
        """Of inputs."""
        return len(self.labels) or len(self.features if self.logits is None else self.logits)


class LogitsAlone(Outputs):
    """Of a classifier whose features are unknown. A method that reaches for them is skipped."""

    has_features = False

    def __init__(self, outputs: Outputs) -> None:
        self._outputs = outputs
        self.logits, self.labels = outputs.logits, outputs.labels
        self.inputs, self.layers = outputs.inputs, outputs.layers

    @property
    def features(self) -> Tensor:  # type: ignore[override]
        raise Unmet(
            "It needs features. Add `features`, the last layer's inputs, beside the logits, or "
            "name a model's last layer with `head`."
        )

    def take(self, rows: Tensor | slice) -> Outputs:
        return LogitsAlone(self._outputs.take(rows))


class HeldOnHost(Outputs):
    """Outputs for a GPU. The features and the logits each go there only when they are asked for."""

    _host: Outputs
    _device: torch.device

    @classmethod
    def of(cls, host: Outputs, device: torch.device) -> Outputs:
        held = cls(host.features, host.logits, sent(host.labels, device))
        del held.features, held.logits
        held._host, held._device = host, device
        return held

    def __getattr__(self, name: str) -> Tensor:
        if name not in ("features", "logits"):
            raise AttributeError(name)
        setattr(self, name, getattr(self._host, name).to(self._device))
        return getattr(self, name)

    def take(self, rows: Tensor | slice) -> Outputs:
        if "_host" not in vars(self):  # made by dataclasses.replace
            return super().take(rows)
        host = self._host.take(rows if isinstance(rows, slice) else rows.cpu())
        part = HeldOnHost.of(host, self._device)
        for name in vars(self).keys() & {"features", "logits", "labels"}:
            setattr(part, name, getattr(self, name)[rows])
        return part


@dataclass
class Batch:
    """One training step's data, preprocessed and augmented."""

    inputs: Tensor
    labels: Tensor
    step: int
    """Counts from 0 across epochs."""
    outliers: Tensor | None = None
    """As many auxiliary inputs, for a method that needs "auxiliary"."""
    steps: int = 1
    """How many steps the whole training has."""


class TakesTokens(nn.Module):
    """Layers that take tokens (batch, tokens), or else their embeddings (batch, tokens, width)."""

    def embedded(self, tokens: Tensor) -> Tensor:
        raise NotImplementedError


class Backbone(nn.Module):
    """The benchmark's network without a head: inputs to features (batch, width)."""

    frozen = False
    """Whether it only hands on the features of a frozen encoder, and so has nothing to train."""
    pretrained = False
    shape: tuple[int, ...] = ()
    """Of one input, if uqbench built it."""

    in_bfloat16 = False
    """The training loop sets it for a step in bfloat16."""

    def __init__(self, layers: nn.Module, width: int) -> None:
        super().__init__()
        self.layers = layers
        self.width = width

    @property
    def takes_tokens(self) -> bool:
        """Then a method that may differentiate its inputs gets the tokens' embeddings."""
        return isinstance(self.layers, TakesTokens)

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.in_bfloat16:
            return self.layers(inputs)
        with torch.autocast(inputs.device.type, torch.bfloat16):
            return self.layers(inputs).float()


class Model(nn.Module):
    """A network that says how it is trained.

    Keep all state in parameters and buffers: `state_dict` is all that a checkpoint or the cache
    holds. The hooks run in eval mode and without gradients.
    """

    token_padding: Padding | None = None
    """Where its inputs show which of their tokens are padding, if they do."""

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


def backbones_of(model: nn.Module) -> list[Backbone]:
    """If one wraps another, the benchmark's own comes last."""
    return [each for each in model.modules() if isinstance(each, Backbone)]


def embedding_of(model: nn.Module) -> Callable[[Tensor], Tensor] | None:
    """If it takes tokens, which have no gradient: what turns those into inputs that have one."""
    return next((each.embedded for each in model.modules() if isinstance(each, TakesTokens)), None)


class Classifier(Model):
    """A backbone and a linear layer."""

    def __init__(self, backbone: Backbone, classes: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = nn.Linear(backbone.width, classes)

    def forward(self, inputs: Tensor) -> Outputs:
        features = self.backbone(inputs)
        return Outputs(features, self.head(features))
