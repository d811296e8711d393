"""DUQ: deterministic uncertainty quantification.

A network f gives features. Each class c has a matrix W_c, which maps them to n dimensions, and
a centroid e_c there. With the length scale σ, the class's kernel is

    K_c = exp(−(1/n) ‖W_c f(x) − e_c‖² / (2σ²))

The prediction is the class with the largest kernel, and that kernel is the confidence. Training
has three parts:

- The loss sets each class against the rest: −Σ_c [y_c log K_c + (1 − y_c) log(1 − K_c)].
- The centroids get no gradient. Each is a moving average, with momentum γ, of its class's W_c f(x).
- The gradient penalty λ (‖∇ₓ Σ_c K_c‖ − 1)² keeps f sensitive to its input, so that unfamiliar
  inputs do not collapse onto a centroid, and smooth, so that it generalises.

By default there are three main departures from the paper:

- f is scaled to a fixed length. Otherwise the clearest inputs, whose features are the longest, lie
  far from their class's mean, and σ differs in effect between networks.
- The loss is mostly the cross-entropy of K/ΣK. It learns the classes as fast as a softmax does,
  while the paper's loss, at a small weight, keeps each class near its centroid.
- The score is the distance from f to the nearest class mean, without W. A long training shrinks W
  in the directions that do not tell classes apart, where unfamiliar inputs may differ most.
"""

from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from uqbench import (
    Backbone,
    Batch,
    Method,
    Model,
    Outputs,
    Prediction,
    Query,
    Split,
    Task,
    entropy,
    log_probabilities,
)

from .mahalanobis import class_means

MAX_WEIGHTS = 2**24  # in W, above which the default centroid size shrinks
MAX_OUTPUTS = 24_000  # classes × n, likewise: more would double the time of a small network's step
LENGTH_SAMPLE = 2048  # training inputs, among which the longest features are sought
SMALLEST_PASS = 16  # inputs, when a batch is divided: BatchNorm normalises each part by itself


class DUQ(Method):
    """The distance to the nearest class centroid, in a network trained for it."""

    name = "duq"
    paper = "van Amersfoort et al. 2020, arXiv:2003.02037"
    note = (
        "DUQ's confidence is its largest kernel K, not a probability. NLL, Brier and ECE use K/ΣK."
    )
    lacks = ("logits", "last_layer")
    scoring_options = ("score",)
    saved_without: ClassVar[dict[str, Any]] = {
        "feature_length": 0,
        "largest_centroid": 0,
        "softmax_weight": 0,
        "initial_weights": "normal",
    }

    feature_length: NonNegativeFloat = 5.0  # ‖f‖. The paper leaves it free, which 0 does.
    length_scale: PositiveFloat = 0.2  # σ
    centroid_size: PositiveInt | None = None  # n; by default the feature width, if W fits
    largest_centroid: NonNegativeInt = 128  # which limits that default, unless it is 0
    centroid_momentum: Annotated[float, Field(gt=0, lt=1)] = 0.999  # γ
    penalty_weight: NonNegativeFloat = 0.01  # λ
    penalty: Literal["two-sided", "two-sided-squared", "one-sided"] = "two-sided"
    extra_layer: bool = False  # a linear layer after the backbone, as in the paper's ResNet-18
    # "distance" is the paper's −max log K, and "entropy" is that of K/ΣK. "feature-distance" leaves
    # out W, and is the default where f is trained and has a fixed length.
    score: Literal["distance", "entropy", "feature-distance"] | None = None

    # The authors take the cross-entropy of K, whose gradient dies far from a centroid.
    loss: Literal["log-kernel", "kernel"] = "log-kernel"
    # They also average it over the classes. A constant keeps λ and the learning rate meaningful
    # on any number of classes, and 0.1 matches the authors on ten.
    loss_scale: PositiveFloat = 0.01
    softmax_weight: NonNegativeFloat = 1.0  # of the cross-entropy of K/ΣK, which the paper lacks

    weight_deviation: PositiveFloat = 0.2  # of the initial W's entries
    # The paper's is "normal". An orthogonal W measures every direction of f alike.
    initial_weights: Literal["orthogonal", "normal"] = "orthogonal"
    # The authors draw the initial centroids with this deviation. None starts at the class means.
    centroid_deviation: PositiveFloat | None = None
    # How many inputs of each batch an initial centroid counts for; by default 120 / classes.
    initial_count: PositiveFloat | None = None

    # Cheaper recipes, which change the maths. The paper's is 1, 1 and "second-pass".
    penalty_every: PositiveInt = 1  # on every k-th step, at k times the weight
    penalty_share: Annotated[float, Field(gt=0, le=1)] = 0.125  # on this part of the batch
    centroid_update: Literal["second-pass", "training-pass"] = "training-pass"

    def build(self, backbone: Backbone, classes: int) -> Model:
        if self.extra_layer:
            width = backbone.width
            backbone = Backbone(nn.Sequential(backbone, nn.Linear(width, width)), width)
        return KernelNetwork(backbone, classes, self)

    def fit_on(self, task: Task) -> None:
        if leaves_out_weights(self):
            self.feature_means, _ = class_means(task.outputs("train"))

    def predict(self, query: Query) -> Prediction:
        outputs = query.outputs()
        nearest = outputs.logits.amax(dim=1).double()  # K underflows, and would tie far inputs
        logs = log_probabilities(outputs.logits)
        ambiguity, distance = entropy(logs), -nearest
        if self.score in (None, "feature-distance") and hasattr(self, "feature_means"):
            distance = torch.cdist(outputs.features.double(), self.feature_means).amin(dim=1)
        score = ambiguity if self.score == "entropy" else distance
        return Prediction(logs, score, nearest.exp(), aleatoric=ambiguity, epistemic=distance)


def leaves_out_weights(method: DUQ) -> bool:
    """Not by default behind a frozen backbone, where W is all that has learnt the classes."""
    if method.score:
        return method.score == "feature-distance"
    learnt = any(name.startswith("backbone.") for name, _ in method.models[0].named_parameters())
    return bool(method.feature_length) and learnt


class FixedLength(nn.Module):
    """Scales features to one length. Those that are longer than in training stay far out."""

    longest: Tensor

    def __init__(self, length: float) -> None:
        super().__init__()
        self.length = length
        self.register_buffer("longest", torch.tensor(torch.finfo().max))

    def forward(self, features: Tensor) -> Tensor:
        lengths = features.norm(dim=1, keepdim=True).minimum(self.longest)
        return self.length * features / lengths.clamp_min(1e-6)


class KernelNetwork(Model):
    """Its logits are log K."""

    centroids: Tensor  # e: (classes, centroid_size)
    counts: Tensor  # the moving average of each class's count in a batch
    classes: Tensor

    def __init__(self, backbone: Backbone, classes: int, options: DUQ) -> None:
        super().__init__()
        self.backbone, self.options = backbone, options
        width = backbone.width
        self.scaling = FixedLength(options.feature_length) if options.feature_length else None
        fitting = min(width, MAX_WEIGHTS // (classes * width))
        if options.largest_centroid:
            fitting = min(fitting, options.largest_centroid, MAX_OUTPUTS // classes)
        size = options.centroid_size or max(1, fitting)
        if options.initial_weights == "normal":
            weights = torch.randn(classes, size, width)
        else:  # the same for all classes, so that their first distances compare
            matrix = nn.init.orthogonal_(torch.empty(size, width), gain=max(size, width) ** 0.5)
            weights = matrix.repeat(classes, 1, 1)
        self.weights = nn.Parameter(options.weight_deviation * weights)
        spread, counted = options.centroid_deviation or 0, options.initial_count or 120 / classes
        self.register_buffer("centroids", spread * torch.randn(classes, size))
        self.register_buffer("counts", torch.full((classes,), float(counted)))
        self.register_buffer("classes", torch.arange(classes), persistent=False)

    def embed(self, inputs: Tensor) -> Tensor:
        features = self.backbone(inputs)
        return self.scaling(features) if self.scaling else features

    def forward(self, inputs: Tensor) -> Outputs:
        features = self.embed(inputs)
        distances = self.offsets(features).square().mean(dim=2)
        return Outputs(features, -distances / (2 * self.options.length_scale**2))

    def offsets(self, features: Tensor) -> Tensor:
        """W_c f − e_c: (batch, classes, centroid_size)"""
        flat = functional.linear(features, self.weights.flatten(0, 1), -self.centroids.flatten())
        return flat.unflatten(1, self.centroids.shape)

    def loss(self, batch: Batch) -> Tensor:
        options, parts = self.options, [batch.inputs]
        if penalised := options.penalty_weight and batch.step % options.penalty_every == 0:
            count = max(SMALLEST_PASS, round(options.penalty_share * len(batch.inputs)))
            if len(batch.inputs) - count >= SMALLEST_PASS:
                parts = [batch.inputs[:count], batch.inputs[count:]]
            parts[0] = parts[0].detach().requires_grad_()
        passes = [self.backbone(part) for part in parts]
        features = torch.cat(passes)
        if length := options.feature_length:  # as `scaling` does while nothing counts as too long
            factors = length * (features.square().sum(dim=1, keepdim=True) + 1e-12).rsqrt()
            features = features * factors
        offsets = self.offsets(features)
        steepness = -1 / (2 * offsets.shape[2] * options.length_scale**2)
        self.features, log_kernels = features.detach(), steepness * offsets.square().sum(dim=2)
        terms = self.one_against_the_rest(log_kernels, batch.labels)
        loss = terms.sum() * (-options.loss_scale / len(terms))
        if options.softmax_weight:
            loss = loss.add(
                functional.cross_entropy(log_kernels, batch.labels), alpha=options.softmax_weight
            )
        if not penalised:
            return loss
        # ∇ Σ_c K_c is written out down to the backbone, in half the operators that autograd takes.
        rows = slice(len(parts[0]))
        weighted = log_kernels[rows, :, None].exp() * offsets[rows]
        slopes = weighted.flatten(1) @ self.weights.flatten(0, 1) * (2 * steepness)
        if length:  # the scaling passes on only what is across the features
            own = features[rows]
            along = (slopes * own).sum(dim=1, keepdim=True)
            slopes = factors[rows] * slopes.addcmul(own, along, value=-1 / length**2)
        (gradient,) = torch.autograd.grad(passes[0], parts[0], slopes, create_graph=True)
        weight = options.penalty_weight * options.penalty_every / len(gradient)
        return loss.add(self.penalty(gradient).sum(), alpha=weight)

    def one_against_the_rest(self, log_kernels: Tensor, labels: Tensor) -> Tensor:
        """log K for an input's own class, and log(1 − K) for the others."""
        own = labels[:, None] == self.classes
        if self.options.loss == "kernel":
            # NaN would fail inside the cross-entropy, so it goes around and shows in the loss.
            kernels, own = log_kernels.exp(), own.to(log_kernels.dtype)
            terms = functional.binary_cross_entropy(kernels.nan_to_num(), own, reduction="none")
            return 0 * kernels - terms
        return log_kernels.where(own, (-log_kernels.clamp_max(-1e-6).expm1()).log())

    def penalty(self, gradient: Tensor) -> Tensor:
        norms = gradient.flatten(1).norm(dim=1)  # ‖∇ₓ Σ_c K_c‖ for each input
        if self.options.penalty == "one-sided":
            return (norms - 1).relu()
        if self.options.penalty == "two-sided-squared":
            return (norms.square() - 1).square()
        return (norms - 1).square()

    def before_training(self, train: Split) -> None:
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
        second_pass = self.options.centroid_update == "second-pass"
        features = self.embed(batch.inputs) if second_pass else self.features
        sums, counts = self.class_sums(features, batch.labels)
        # The paper keeps moving averages of the sums and the counts, and divides. This is the
        # same, but a class that stays absent keeps its centroid when both decay to nothing.
        rate = 1 - self.options.centroid_momentum
        self.counts.lerp_(counts, rate)
        pull = sums.addcmul_(counts[:, None], self.centroids, value=-1)
        self.centroids.addcdiv_(pull, self.counts.clamp_min(rate)[:, None], value=rate)

    def after_training(self, train: Split) -> None:
        if self.scaling:
            batches = torch.randperm(len(train))[:LENGTH_SAMPLE].split(64)
            lengths = [self.backbone(train.take(rows)[0]).norm(dim=1) for rows in batches]
            self.scaling.longest.copy_(torch.cat(lengths).max())

    def class_sums(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Σ W_c f(x) over each class's inputs (classes, centroid_size), and their counts."""
        own = (labels[:, None] == self.classes).to(features.dtype)
        return torch.einsum("cnd,cd->cn", self.weights, own.T @ features), own.sum(dim=0)

    def monitor(self) -> dict[str, Tensor]:
        return {"centroid_norm": self.centroids.norm(dim=1).mean()}
