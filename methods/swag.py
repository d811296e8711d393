"""SWAG: a Gaussian over the weights, fitted to late iterates of SGD.

The shared classifier trains on for 3 epochs at a constant learning rate, and K evenly spaced
iterates are kept. With their mean θ̄, their variances σ² and their deviations D from the mean, a
sample is

    θ = θ̄ + σ ⊙ ε₁ / √2 + D ε₂ / √(2 (K − 1)), for standard normal ε₁ and ε₂

Each sample's BatchNorm statistics are then measured again, on 2,048 training inputs. The authors go
on for far more epochs, draw 30 samples, and measure on all the training data.
"""

import math
from typing import Annotated, Any, ClassVar, cast

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.utils import parameters_to_vector
from torch.optim.swa_utils import update_bn

from uqbench import Backbone, Batch, Classifier, Method, Model, Prediction, Query, Task

REFRESH_BATCHES, REFRESH_BATCH = 16, 128  # of training inputs, for each sample's statistics


class SWAG(Method):
    """The entropy of the mean probabilities of networks drawn from a Gaussian over the weights."""

    name = "swag"
    paper = "Maddox et al. 2019, arXiv:1902.02476"
    needs = ("classifier",)
    lacks = ("logits", "last_layer")
    scoring_options = ("samples",)
    recipe: ClassVar[dict[str, Any]] = {
        "epochs": 3, "optimizer": "sgd", "schedule": "steps", "milestones": [],
        "learning_rate": 0.01,
    }  # fmt: skip

    iterates: PositiveInt = 20
    """The number of sets of weights that are kept, K."""
    samples: Annotated[int, Field(ge=1, le=100_000)] = 10
    """The number of networks that are drawn, which all count in the scoring time."""

    @property
    def cost(self) -> str:
        return f"1 network, {self.samples} passes"

    def build(self, backbone: Backbone, classes: int) -> Model:
        return Trajectory(backbone, classes, self.iterates)

    def fit_on(self, task: Task) -> None:
        network, train = cast(Trajectory, self.models[0]), task.split("train")
        rows = torch.randperm(len(train))[: REFRESH_BATCHES * REFRESH_BATCH]
        batches = rows.tensor_split(math.ceil(len(rows) / REFRESH_BATCH))
        trained = network.sampled_state()
        self.networks_drawn = []
        for _ in range(self.samples):
            network.take(draw(network.trajectory[network.reached]))
            update_bn((train.take(each)[0] for each in batches), network)
            self.networks_drawn.append(network.sampled_state())
        network.load_state_dict(trained, strict=False)

    def predict(self, query: Query) -> Prediction:
        network, inputs = self.models[0], (query.inputs,)
        logits = [functional_call(network, each, inputs).logits for each in self.networks_drawn]
        return Prediction.of_samples(torch.stack(logits))

    def departures(self) -> list[str]:
        return [
            *super().departures(),
            "Its iterates come from a short extra training, and not one from each of many epochs.",
        ]


def draw(iterates: Tensor) -> Tensor:
    """One θ, from (K, weights). The noise comes from the CPU, so every device gets the same."""
    mean = iterates.mean(dim=0)
    deviations = iterates - mean
    each, shared = (torch.randn(count).to(mean.device) for count in (len(mean), len(iterates)))
    diagonal = deviations.square().mean(dim=0).sqrt() * each
    low_rank = shared @ deviations / math.sqrt(max(len(iterates) - 1, 1))
    return mean + (diagonal + low_rank) / math.sqrt(2)


class Trajectory(Classifier):
    trajectory: Tensor  # (iterates, weights)
    reached: Tensor  # (iterates,) A training may have fewer steps than that.

    def __init__(self, backbone: Backbone, classes: int, iterates: int) -> None:
        super().__init__(backbone, classes)
        size = sum(each.numel() for each in self.trained())
        self.register_buffer("trajectory", torch.zeros(iterates, size))
        self.register_buffer("reached", torch.zeros(iterates, dtype=torch.bool))

    def trained(self) -> list[nn.Parameter]:
        return [each for each in self.parameters() if each.requires_grad]

    def after_step(self, batch: Batch) -> None:
        slot, following = (
            x * len(self.reached) // batch.steps for x in (batch.step, batch.step + 1)
        )
        if following > slot:
            self.trajectory[slot] = parameters_to_vector(x.contiguous() for x in self.trained())
            self.reached[slot].fill_(True)

    def take(self, weights: Tensor) -> None:
        parameters = self.trained()
        parts = weights.split([each.numel() for each in parameters])
        for parameter, part in zip(parameters, parts, strict=True):
            parameter.copy_(part.view(parameter.shape))

    def sampled_state(self) -> dict[str, Tensor]:
        """A copy of all that differs between samples."""
        state = dict(self.named_parameters()) | dict(self.named_buffers())
        return {k: v.detach().clone() for k, v in state.items() if k not in self._buffers}
