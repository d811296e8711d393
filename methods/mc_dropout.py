"""Monte Carlo dropout."""

import math
from typing import Annotated, Literal, cast

import torch
from pydantic import Field
from torch import Tensor, nn

from uqbench import (
    Backbone,
    Classifier,
    Method,
    Model,
    Outputs,
    Prediction,
    Query,
    entropy,
    log_probabilities,
)

Rate = Annotated[float, Field(ge=0, lt=1)]


class MCDropout(Method):
    """The entropy of the mean probabilities over several passes with dropout left on.

        H[(1/T) Σ_t softmax(z(x; mask_t))]

    Dropout comes before every linear layer and convolution but the first, and drops whole
    channels. The authors' regression code drops input features too. With `hidden_rate = 0` the
    backbone runs only once. All inputs get the same T masks, so that a score does not depend on
    the batch.

    The default rates were chosen on the validation split of `digits`, against CIFAR-10's training
    images.
    """

    name = "mc-dropout"
    paper = "Gal and Ghahramani 2016, arXiv:1506.02142"
    scoring_options = ("samples", "score")

    rate: Rate = 0.1
    """The dropout rate before the last layer."""
    hidden_rate: Rate = 0.1
    """The dropout rate before the other layers."""
    samples: Annotated[int, Field(ge=1, le=100_000)] = 20
    """The number of passes, T, which all count in the scoring time."""
    score: Literal["entropy", "mutual-information"] = "entropy"
    """The "entropy" of the mean probabilities, or the "mutual-information", which subtracts the
    mean entropy from it."""

    @property
    def cost(self) -> str:
        return f"1 network, {self.samples} passes" if self.hidden_rate else "1 network"

    def build(self, backbone: Backbone, classes: int) -> Model:
        return DropoutNetwork(backbone, classes, self.rate, self.hidden_rate)

    def predict(self, query: Query) -> Prediction:
        logs = log_probabilities(cast(DropoutNetwork, self.models[0]).sample(query, self.samples))
        mean = log_probabilities(logs.logsumexp(dim=0) - math.log(self.samples))
        total, aleatoric = entropy(mean), entropy(logs).mean(dim=0)
        score = total - aleatoric if self.score == "mutual-information" else total
        return Prediction(mean, score, aleatoric=aleatoric, epistemic=total - aleatoric)

    def departures(self) -> list[str]:
        found = super().departures()
        if not self.hidden_rate:
            found.append("It has dropout before the last layer only, and not before every layer.")
        if self.score == "mutual-information":
            found.append("Its score is the mutual information, and not the entropy.")
        return found


class DropoutNetwork(Classifier):
    """In eval mode it drops nothing, except in `sample`."""

    def __init__(self, backbone: Backbone, classes: int, rate: float, hidden_rate: float) -> None:
        super().__init__(backbone, classes)
        self.rate, self.hidden_rate, self.sampling = rate, hidden_rate, False
        layers = [layer for layer in backbone.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        self.drops_hidden = hidden_rate > 0 and len(layers) > 1
        for layer in layers[1:] if self.drops_hidden else []:
            layer.register_forward_pre_hook(self.before_layer)

    def forward(self, inputs: Tensor) -> Outputs:
        features = self.backbone(inputs)
        return Outputs(features, self.head(self.drop(features, self.rate, channel_axis=1)))

    def sample(self, query: Query, count: int) -> Tensor:
        """Logits (count, batch, classes)."""
        features = None if self.drops_hidden else query.outputs().features
        self.sampling = True
        try:
            if features is None:
                return torch.stack([self(query.inputs).logits for _ in range(count)])
            return torch.stack([self.head(self.drop(features, self.rate, 1)) for _ in range(count)])
        finally:
            self.sampling = False

    def before_layer(self, layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return self.drop(inputs[0], self.hidden_rate, 1 if isinstance(layer, nn.Conv2d) else -1)

    def drop(self, values: Tensor, rate: float, channel_axis: int) -> Tensor:
        if not (self.training or self.sampling):
            return values
        shape = [len(values) if self.training else 1] + [1] * (values.ndim - 1)
        shape[channel_axis] = values.shape[channel_axis]
        # A prediction's masks are drawn on the CPU, so that every device gets the same.
        mask = torch.empty(
            shape, dtype=values.dtype, device=values.device if self.training else "cpu"
        )
        return values * (mask.bernoulli_(1 - rate) / (1 - rate)).to(
            values.device, non_blocking=True
        )
