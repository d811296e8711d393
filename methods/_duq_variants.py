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

from ._kernel_products import KernelsAndSlopes
from .mahalanobis import class_means

LENGTH_SAMPLE = 2048  # training inputs, whose features' lengths are measured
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
    """The part of each batch that is penalised, which is at least 16 inputs. The paper takes all. A
    CPU passes that part by itself, which saves time. A GPU passes the whole batch at once, so there
    batch normalisation takes its statistics from all of it."""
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
    centroids: Tensor
    stretch: Tensor | None
    one_against_the_rest: Callable[..., Tensor]
    penalty: Callable[..., Tensor]
    penalty_weight: Any
    move_centroids: Callable[..., None]

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        length = self.options.feature_length
        self.scaling = FixedLength(length) if length else None
        stretched = self.backbone.frozen and self.options.least_frozen_scale and not length
        self.register_buffer("stretch", torch.ones(()) if stretched else None)

    def draw_weights(self, classes: int, size: int, width: int) -> Tensor:
        if self.options.initial_weights == "normal":
            return torch.randn(classes, size, width)
        matrix = nn.init.orthogonal_(torch.empty(size, width), gain=max(size, width) ** 0.5)
        return matrix.repeat(classes, 1, 1)  # the same for all, so that the first distances compare

    def embed(self, inputs: Tensor) -> Tensor:
        features = self.backbone(inputs if self.stretch is None else self.stretch * inputs)
        return self.scaling(features) if self.scaling else features

    def before_training(self, train: Split) -> None:
        if self.stretch is not None:
            sample, _ = train.take(torch.randperm(len(train))[:LENGTH_SAMPLE])
            scale = sample.square().mean().sqrt().clamp_min(1e-12)
            self.stretch.copy_((self.options.least_frozen_scale / scale).clamp_min(1))
        super().before_training(train)

    def loss(self, batch: Batch) -> Tensor:
        inputs = batch.inputs if self.stretch is None else self.stretch * batch.inputs
        options, parts, count = self.options, [inputs], 0  # of penalised inputs
        if options.penalty_weight and batch.step % options.penalty_every == 0:
            count = max(SMALLEST_PASS, round(options.penalty_share * len(inputs)))
            count = count if len(inputs) - count >= SMALLEST_PASS else len(inputs)
            # A GPU's step costs its operators, and a second pass would double those.
            if inputs.is_cpu and count < len(inputs):
                parts = [inputs[:count], inputs[count:]]
            parts[0] = parts[0].detach().requires_grad_(not self.backbone.frozen)
        passes = [self.backbone(part) for part in parts]
        features = torch.cat(passes) if passes[1:] else passes[0]
        if length := options.feature_length:  # as `scaling` does while nothing counts as too long
            factors = length * (features.square().sum(dim=1, keepdim=True) + 1e-12).rsqrt()
            features = features * factors
        self.features = features.detach()
        steepness = -1 / (2 * self.centroids.shape[1] * options.length_scale**2)
        log_kernels, slopes = KernelsAndSlopes.apply(
            features, self.weights, self.centroids, steepness, count
        )
        loss = self.one_against_the_rest(log_kernels, batch.labels)
        if options.softmax_weight:
            loss = loss.add(
                functional.cross_entropy(log_kernels, batch.labels), alpha=options.softmax_weight
            )
        if not count:
            return loss
        if length:  # the scaling passes on only what is across the features
            own = features[:count]
            along = (slopes * own).sum(dim=1, keepdim=True)
            slopes = factors[:count] * slopes.addcmul(own, along, value=-1 / length**2)
        if not self.backbone.frozen:
            slopes = _for_inputs(slopes, passes[0], parts[0])
        weight = self.penalty_weight * options.penalty_every / count
        return loss.add(self.penalty(slopes).sum(), alpha=weight)

    def after_step(self, batch: Batch) -> None:
        second_pass = self.options.centroid_update == "second-pass"
        features = self.embed(batch.inputs) if second_pass else self.features
        self.move_centroids(features, batch.labels)

    def after_training(self, train: Split) -> None:
        if self.scaling:
            batches = torch.randperm(len(train))[:LENGTH_SAMPLE].split(64)
            lengths = [self.backbone(train.take(rows)[0]).norm(dim=1) for rows in batches]
            self.scaling.longest.copy_(torch.cat(lengths).max())


def _for_inputs(slopes: Tensor, features: Tensor, inputs: Tensor) -> Tensor:
    """From the slopes for the first rows of the features, those for the same rows of the inputs."""
    if not (others := len(features) - len(slopes)):
        return torch.autograd.grad(features, inputs, slopes, create_graph=True)[0]
    padded = functional.pad(slopes, (0, 0, 0, others))
    return _for_inputs(padded, features, inputs)[: len(slopes)]
