"""DUQ: deterministic uncertainty quantification.

A network f gives features. Each class c has a matrix W_c, which maps them to n dimensions, and
a centroid e_c there. With the length scale σ, the class's kernel is

    K_c = exp(−(1/n) ‖W_c f(x) − e_c‖² / (2σ²))

The prediction is the class with the largest kernel, and that kernel is the confidence. Training
has three parts:

- The loss sets each class against the rest: −Σ_c [y_c log K_c + (1 − y_c) log(1 − K_c)].
- The gradient penalty λ (‖∇ₓ Σ_c K_c‖ − 1)² keeps f sensitive to its input, so that unfamiliar
  inputs do not collapse onto a centroid, and smooth, so that it generalises.
- The centroids get no gradient. Each is a moving average, with momentum γ, of its class's W_c f(x).

K underflows far from the centroids, so the code works with log K. K is no probability, so the
calibration metrics use K/ΣK. With its defaults, `duq` is the paper's method on every data set. The
options that leave the paper are in `_duq_variants.py`, and a run that turns one on is marked.
"""

from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from uqbench import (
    Backbone,
    Batch,
    Model,
    Outputs,
    Prediction,
    Query,
    Split,
    entropy,
    log_probabilities,
)

from ._duq_variants import CheaperSteps, Varied

MAX_WEIGHTS = 2**24  # in W, above which the default centroid size shrinks
MAX_OUTPUTS = 24_000  # classes × n, likewise: more would double the time of a small network's step


class DUQ(CheaperSteps):
    """The distance to the nearest class centroid, −max_c log K_c, in a network trained for it."""

    name = "duq"
    paper = "van Amersfoort et al. 2020, arXiv:2003.02037"
    note = (
        "DUQ's confidence is its largest kernel K, not a probability. NLL, Brier and ECE use K/ΣK."
    )
    lacks = ("logits", "last_layer")
    saved_without: ClassVar[dict[str, Any]] = dict.fromkeys(
        ("largest_centroid", "penalty_classes", "least_frozen_scale"), 0
    )

    length_scale: PositiveFloat = 0.05
    """The kernels' length scale, σ. `benchmarks/duq_search.py` chooses the defaults of `duq` for σ
    and λ on validation data."""
    centroid_momentum: Annotated[float, Field(gt=0, lt=1)] = 0.999
    """The momentum of the centroids' moving average, γ."""
    penalty_weight: NonNegativeFloat = 0.01
    """The weight of the gradient penalty, λ. At 0 there is no penalty, which is a departure."""
    penalty_classes: NonNegativeInt = 10
    """With more classes than this, λ is multiplied by this number over theirs. The penalty is on a
    sum over the classes, and with hundreds it would swamp the loss. At 0, λ never shrinks."""
    penalty: Literal["two-sided", "two-sided-squared", "one-sided"] = "two-sided"
    """The penalty on the gradient g. "two-sided" is (‖g‖ − 1)², as in the authors' code, and
    "two-sided-squared" is (‖g‖² − 1)², as in their talk. "one-sided" is max(0, ‖g‖ − 1), which they
    set against both, and is a departure."""
    centroid_size: PositiveInt | None = None
    """The size of a centroid, n. By default it is the feature width, or less where W would be too
    large."""
    largest_centroid: NonNegativeInt = 512
    """The most that the default n may be. With many classes n shrinks further, to 24,000 / classes.
    At 0 there is neither limit."""
    extra_layer: bool = False
    """Whether a linear layer of the features' width follows the backbone, as in the paper's
    ResNet-18."""
    least_frozen_scale: NonNegativeFloat = 0.5
    """Frozen features whose entries have a smaller root mean square, as embeddings of length 1 do,
    are all multiplied by one constant to reach this. A trained f would grow to suit σ by itself.
    At 0 they stay as they are."""

    loss: Literal["log-kernel", "kernel"] = "log-kernel"
    """With "kernel" the loss is computed from K, as the authors do, so that its gradient dies far
    from a centroid. With "log-kernel" it is computed from log K."""
    loss_scale: PositiveFloat = 0.1
    """A factor on the loss, which is summed over the classes. The authors take the mean, which 0.1
    matches on ten classes. A constant keeps λ and the learning rate meaningful on any number."""

    weight_deviation: PositiveFloat | None = None
    """The standard deviation of the initial W's entries. None gives √(0.2 / width), as the authors
    have on CIFAR-10."""
    centroid_deviation: PositiveFloat | None = None
    """The standard deviation of random initial centroids, which the authors use. By default they
    start at the class means."""
    initial_count: PositiveFloat | None = None
    """How many inputs of each batch an initial centroid counts for. By default it is 120 /
    classes."""

    def build(self, backbone: Backbone, classes: int) -> Model:
        if self.extra_layer:
            width = backbone.width
            backbone = Backbone(nn.Sequential(backbone, nn.Linear(width, width)), width)
        written_out = self.trains_otherwise or backbone.frozen
        return (VariedNetwork if written_out else KernelNetwork)(backbone, classes, self)

    def predict(self, query: Query) -> Prediction:
        outputs = query.outputs()
        nearest, logs = outputs.logits.amax(dim=1).double(), log_probabilities(outputs.logits)
        answer = Prediction(logs, -nearest, nearest.exp(), entropy(logs), epistemic=-nearest)
        return answer if self.score == "distance" else self.rescored(answer, outputs)

    def departures(self) -> list[str]:
        found = self.other_forms() + self.cheaper_steps(penalised=self.penalty_weight > 0)
        if not self.penalty_weight:
            found.append("It has no gradient penalty.")
        elif self.penalty == "one-sided":
            found.append("Its gradient penalty is one-sided.")
        if self.on_frozen_backbone:
            found.append("The backbone is frozen, so nothing keeps it sensitive to the input.")
        elif self.on_embeddings and self.penalty_weight:
            found.append("Its penalty is on the gradient for the tokens' embeddings.")
        return found


class KernelNetwork(Model):
    """Its logits are log K."""

    centroids: Tensor  # e: (classes, centroid_size)
    counts: Tensor  # N: the moving average of each class's count in a batch
    classes: Tensor

    def __init__(self, backbone: Backbone, classes: int, options: DUQ) -> None:
        super().__init__()
        self.backbone, self.options = backbone, options
        width = backbone.width
        size = options.centroid_size or default_size(width, classes, options.largest_centroid)
        deviation = options.weight_deviation or (0.2 / width) ** 0.5
        self.weights = nn.Parameter(deviation * self.draw_weights(classes, size, width))  # W
        spread, counted = options.centroid_deviation or 0, options.initial_count or 120 / classes
        self.register_buffer("centroids", spread * torch.randn(classes, size))
        self.register_buffer("counts", torch.full((classes,), float(counted)))
        self.register_buffer("classes", torch.arange(classes), persistent=False)

    def draw_weights(self, classes: int, size: int, width: int) -> Tensor:
        return torch.randn(classes, size, width)

    # The kernels

    def forward(self, inputs: Tensor) -> Outputs:
        features = self.embed(inputs)
        distances = self.offsets(features).square().mean(dim=2)
        return Outputs(features, -distances / (2 * self.options.length_scale**2))

    def embed(self, inputs: Tensor) -> Tensor:
        """f(x): (batch, width)"""
        return self.backbone(inputs)

    def offsets(self, features: Tensor) -> Tensor:
        """W_c f − e_c: (batch, classes, centroid_size)"""
        flat = functional.linear(features, self.weights.flatten(0, 1), -self.centroids.flatten())
        return flat.unflatten(1, self.centroids.shape)

    # The loss and the penalty

    def loss(self, batch: Batch) -> Tensor:
        inputs = batch.inputs.detach().requires_grad_(self.penalty_weight > 0)
        log_kernels = self(inputs).logits
        loss = self.one_against_the_rest(log_kernels, batch.labels)
        if not self.penalty_weight:
            return loss
        (gradient,) = torch.autograd.grad(log_kernels.exp().sum(), inputs, create_graph=True)
        return loss + self.penalty_weight * self.penalty(gradient).mean()

    def one_against_the_rest(self, log_kernels: Tensor, labels: Tensor) -> Tensor:
        """The sum of −log K for an input's own class and −log(1 − K) for the others."""
        own = labels[:, None] == self.classes
        if self.options.loss == "kernel":
            # NaN would fail inside the cross-entropy, so it goes around and shows in the loss.
            kernels, own = log_kernels.exp(), own.to(log_kernels.dtype)
            terms = functional.binary_cross_entropy(kernels.nan_to_num(), own, reduction="none")
            logs = 0 * kernels - terms
        else:
            logs = log_kernels.where(own, (-log_kernels.clamp_max(-1e-6).expm1()).log())
        return logs.sum() * (-self.options.loss_scale / len(logs))

    def penalty(self, gradient: Tensor) -> Tensor:
        norms = gradient.flatten(1).norm(dim=1)  # ‖∇ₓ Σ_c K_c‖ for each input
        if self.options.penalty == "one-sided":
            return (norms - 1).relu()
        if self.options.penalty == "two-sided-squared":
            return (norms.square() - 1).square()
        return (norms - 1).square()

    @property
    def penalty_weight(self) -> float:
        """λ, for this number of classes."""
        share = self.options.penalty_classes / len(self.classes)
        return self.options.penalty_weight * min(1, share or 1)

    # The centroids

    def before_training(self, train: Split) -> None:
        """Unless they were drawn, they start at the class means of the first inputs."""
        if self.options.centroid_deviation is not None:
            return
        order, seen = torch.randperm(len(train)), torch.zeros_like(self.counts)
        for start in range(0, len(train), 256):  # until every class has been seen
            inputs, labels = train.take(order.roll(-start)[:256])
            self.backbone.train()  # since BatchNorm has no running statistics yet
            sums, counts = self.class_sums(self.embed(inputs), labels)
            self.centroids += sums
            seen += counts
            if seen.all():
                break
        self.centroids /= seen.clamp_min(1)[:, None]

    def after_step(self, batch: Batch) -> None:
        """A second pass, in eval mode and with the new weights, moves them."""
        self.move_centroids(self.embed(batch.inputs), batch.labels)

    def move_centroids(self, features: Tensor, labels: Tensor) -> None:
        # The paper keeps moving averages of the sums and the counts, and divides. This is the
        # same, but a class that stays absent keeps its centroid when both decay to nothing.
        sums, counts = self.class_sums(features, labels)
        rate = 1 - self.options.centroid_momentum
        self.counts.lerp_(counts, rate)
        pull = sums.addcmul_(counts[:, None], self.centroids, value=-1)
        self.centroids.addcdiv_(pull, self.counts.clamp_min(rate)[:, None], value=rate)

    def class_sums(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Σ W_c f(x) over each class's inputs (classes, centroid_size), and their counts."""
        own = (labels[:, None] == self.classes).to(features.dtype)
        return ((own.T @ features)[:, None] @ self.weights.mT)[:, 0], own.sum(dim=0)

    def monitor(self) -> dict[str, Tensor]:
        return {"centroid_norm": self.centroids.norm(dim=1).mean()}


def default_size(width: int, classes: int, largest: int) -> int:
    """n. The authors take the feature width, but W grows with classes × n × width."""
    size = min(width, MAX_WEIGHTS // (classes * width))
    return max(1, min(size, largest, MAX_OUTPUTS // classes) if largest else size)


class VariedNetwork(Varied, KernelNetwork):
    """The same with its gradients written out, which is faster on frozen features, and with the
    options that train otherwise than the paper."""
