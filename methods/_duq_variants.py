"""DUQ's options that leave its paper, and the training under them. By default all are off.

`spherical-duq` turns most of them on, and says what they are for.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from uqbench import Backbone, Batch, Method, Model, Outputs, Prediction, Split, Task

from .mahalanobis import class_means

LENGTH_SAMPLE = 2048  # training inputs, among which the longest features are sought
SMALLEST_PASS = 16  # inputs, when a batch is divided: BatchNorm normalises each part by itself

Score = Literal["distance", "entropy", "feature-distance"] | None
Share = Annotated[float, Field(gt=0, le=1)]


class OtherForms(Method):
    """Other features, losses and scores, for any method with DUQ's kernels."""

    scoring_options = ("score",)

    feature_length: NonNegativeFloat = 0.0
    """The length that f is scaled to. At 0 it is free, as in the paper."""
    softmax_weight: NonNegativeFloat = 0.0
    """The weight of an added cross-entropy of K/ΣK, which the paper lacks."""
    initial_weights: Literal["normal", "orthogonal"] = "normal"
    """How W starts: "normal" as the authors have it, or as one "orthogonal" matrix for all classes,
    which measures every direction of f alike."""
    score: Score = "distance"
    """The paper's "distance" is −max log K, and "entropy" is that of K/ΣK. "feature-distance" is
    the distance from f to the nearest class mean, without W. None takes that where f is trained and
    has a fixed length, and "distance" elsewhere."""

    def fit_on(self, task: Task) -> None:
        if self.leaves_out_weights:
            self.feature_means, _ = class_means(task.outputs("train"))

    @property
    def leaves_out_weights(self) -> bool:
        """Not unasked behind a frozen backbone, where W is all that has learnt the classes."""
        if self.score or not self.feature_length:
            return self.score == "feature-distance"
        if self.trained_backbone is None:
            return True
        return any(name.startswith("backbone.") for name, _ in self.models[0].named_parameters())

    def rescored(self, answer: Prediction, outputs: Outputs) -> Prediction:
        if self.score == "entropy":
            assert answer.aleatoric is not None
            return replace(answer, uncertainty=answer.aleatoric)
        if not hasattr(self, "feature_means"):
            return answer
        distance = torch.cdist(outputs.features.double(), self.feature_means).amin(dim=1)
        return replace(answer, uncertainty=distance, epistemic=distance)

    def other_forms(self) -> list[str]:
        sentences = {
            "Its loss adds a softmax cross-entropy.": self.softmax_weight,
            "Its features are scaled to a fixed length.": self.feature_length,
            "Its score is an entropy, and not the largest kernel.": self.score == "entropy",
            "Its score is the distance to the nearest class mean of the features, and not the "
            "largest kernel.": self.leaves_out_weights,
        }
        return [sentence for sentence, holds in sentences.items() if holds]


class CheaperSteps(OtherForms):
    """Approximations of the paper's training step, besides."""

    penalty_every: PositiveInt = 1
    """The penalty runs on every k-th step, at k times the weight. The paper has k = 1."""
    penalty_share: Share = 1.0
    """The part of each batch that is penalised, which is at least 16 inputs. The paper takes
    all."""
    centroid_update: Literal["second-pass", "training-pass"] = "second-pass"
    """The features that move the centroids: those of a "second-pass" after each step, as the
    authors have it, or those of the step's own "training-pass"."""

    @property
    def trains_otherwise(self) -> bool:
        return bool(
            self.feature_length
            or self.softmax_weight
            or self.initial_weights != "normal"
            or self.cheaper_steps(penalised=True)
        )

    def cheaper_steps(self, penalised: bool) -> list[str]:
        sentences = {
            "Its gradient penalty sees only part of each batch.": (
                penalised and self.penalty_share < 1
            ),
            "Its gradient penalty skips some steps.": penalised and self.penalty_every > 1,
            "Its centroids follow the training pass, and not a second one.": (
                self.centroid_update == "training-pass"
            ),
        }
        return [sentence for sentence, holds in sentences.items() if holds]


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


class Varied(Model):
    """What those options change in `duq.KernelNetwork`, with which it is mixed."""

    options: Any
    backbone: Backbone
    weights: nn.Parameter
    offsets: Callable[..., Tensor]
    one_against_the_rest: Callable[..., Tensor]
    penalty: Callable[..., Tensor]
    penalty_weight: Any
    move_centroids: Callable[..., None]

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        length = self.options.feature_length
        self.scaling = FixedLength(length) if length else None

    def draw_weights(self, classes: int, size: int, width: int) -> Tensor:
        if self.options.initial_weights == "normal":
            return torch.randn(classes, size, width)
        matrix = nn.init.orthogonal_(torch.empty(size, width), gain=max(size, width) ** 0.5)
        return matrix.repeat(classes, 1, 1)  # the same for all, so that the first distances compare

    def embed(self, inputs: Tensor) -> Tensor:
        features = self.backbone(inputs)
        return self.scaling(features) if self.scaling else features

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
        loss = self.one_against_the_rest(log_kernels, batch.labels)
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
        weight = self.penalty_weight * options.penalty_every / len(gradient)
        return loss.add(self.penalty(gradient).sum(), alpha=weight)

    def after_step(self, batch: Batch) -> None:
        second_pass = self.options.centroid_update == "second-pass"
        features = self.embed(batch.inputs) if second_pass else self.features
        self.move_centroids(features, batch.labels)

    def after_training(self, train: Split) -> None:
        if self.scaling:
            batches = torch.randperm(len(train))[:LENGTH_SAMPLE].split(64)
            lengths = [self.backbone(train.take(rows)[0]).norm(dim=1) for rows in batches]
            self.scaling.longest.copy_(torch.cat(lengths).max())
