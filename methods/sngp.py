"""SNGP: a spectral-normalised neural Gaussian process.

Random Fourier features φ = cos(Ω f + b) stand in for a Gaussian kernel on the features f. The
logits z = βφ are trained with the cross-entropy. Then, with the training data's Φ and the ridge s,
each input has a variance that shrinks its logits (the mean-field approximation):

    v = s φᵀ (s I + ΦᵀΦ)⁻¹ φ        z̃ = z / √(1 + λ v)

The defaults are the authors' current ones for CIFAR-10, in google/uncertainty-baselines. As there,
the classes share one variance and φ is not multiplied by √(2 / its size). Here ΦᵀΦ is summed after
the training, and not during its last epoch.

Without a LayerNorm, the small `mlp` takes a few hundred steps to learn, and needs a lower learning
rate for tiny batches. For a shorter training, set `length_scale = 0.8`. On texts, a run takes the
authors' LayerNorm and λ = 0.1 for CLINC150.
"""

import math
from typing import Literal, cast

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from uqbench import (
    Backbone,
    Method,
    Model,
    Outputs,
    Prediction,
    Query,
    Task,
    entropy,
    log_probabilities,
)

from ._spectral import bound_layers, without_shortcuts

AUTHORS_SCALE = 20.0  # Ω's entries have the deviation 0.05, on networks of any width
CHUNK = 8192  # rows whose random features are held at a time


class SNGP(Method):
    """A Gaussian process, by random features, on a network with bounded layers.

    The paper's score is Dempster and Shafer's K / (K + Σ_c exp z̃_c), for K classes. This gives
    −log Σ_c exp z̃_c, which ranks inputs the same and cannot underflow.
    """

    name = "sngp"
    paper = "Liu et al. 2020, arXiv:2006.10108"
    lacks = ("last_layer",)
    scoring_options = ("ridge", "mean_field_factor", "score")

    spectral_bound: PositiveFloat = 6.0
    """The largest spectral norm of a linear layer or a convolution."""
    random_features: PositiveInt = 1024
    """The number of random features in φ."""
    length_scale: PositiveFloat | None = None
    """The Gaussian kernel's length scale, which is multiplied by the square root of the feature
    width. By default the product is the authors' 20, at any width. The data set `two-moons` sets a
    product of 1."""
    normalise: bool = False
    """Whether f first passes a LayerNorm, as in the authors' earlier code. That discards how far
    out an input lies."""
    ridge: PositiveFloat = 1.0
    """The ridge s in the variance."""
    mean_field_factor: NonNegativeFloat = 20.0
    """The factor λ on the variance. The data set `cifar100` sets the authors' 7.5."""
    score: Literal["dempster-shafer", "entropy", "variance"] = "dempster-shafer"
    """The "dempster-shafer" score above, the "entropy" of softmax(z̃), or the "variance" v."""

    def build(self, backbone: Backbone, classes: int) -> Model:
        bound_layers(backbone, self.spectral_bound)
        per_feature = self.length_scale
        scale = per_feature * math.sqrt(backbone.width) if per_feature else AUTHORS_SCALE
        return RandomFeatureNetwork(backbone, classes, self.random_features, scale, self.normalise)

    def fit_on(self, task: Task) -> None:
        features = task.outputs("train").features
        identity = torch.eye(self.random_features, dtype=torch.float64, device=features.device)
        precision = identity.clone()  # (s I + ΦᵀΦ) / s
        for rows in features.split(CHUNK):
            waves = self.waves(rows)
            precision.addmm_(waves.T, waves, alpha=1 / self.ridge)
        root = torch.linalg.cholesky(precision)
        self.whitening = torch.linalg.solve_triangular(root, identity, upper=False).T

    def predict(self, query: Query) -> Prediction:
        outputs = query.outputs()
        variances = (self.waves(outputs.features) @ self.whitening).square().sum(dim=1)
        logits = outputs.logits / (1 + self.mean_field_factor * variances[:, None]).sqrt()
        scores = {
            "dempster-shafer": -logits.logsumexp(dim=1),
            "entropy": entropy(logits),
            "variance": variances,
        }
        parts = {"aleatoric": entropy(outputs.logits), "epistemic": variances}
        return Prediction(log_probabilities(logits), scores[self.score], **parts)

    def departures(self) -> list[str]:
        found = super().departures() + without_shortcuts(self.trained_backbone)
        if self.score != "dempster-shafer":
            found.append(f"Its score is the {self.score}, and not Dempster and Shafer's.")
        return found

    def waves(self, features: Tensor) -> Tensor:
        return cast(RandomFeatureNetwork, self.models[0]).waves(features).double()


class RandomFeatureNetwork(Model):
    """Its logits are z, before the variance shrinks them."""

    frequencies: Tensor  # Ωᵀ: (width, random_features)
    phases: Tensor  # b

    def __init__(
        self, backbone: Backbone, classes: int, count: int, scale: float, normalise: bool
    ) -> None:
        super().__init__()
        self.backbone = backbone
        width = backbone.width
        self.normalise = nn.LayerNorm(width) if normalise else nn.Identity()
        self.register_buffer("frequencies", orthogonal_gaussians(width, count) / scale)
        self.register_buffer("phases", 2 * math.pi * torch.rand(count))
        self.output = nn.Linear(count, classes, bias=False)  # β

    def forward(self, inputs: Tensor) -> Outputs:
        features = self.backbone(inputs)
        return Outputs(features, self.output(self.waves(features)))

    def waves(self, features: Tensor) -> Tensor:
        """φ: (batch, random_features)"""
        return torch.addmm(self.phases, self.normalise(features), self.frequencies).cos()


def orthogonal_gaussians(width: int, count: int) -> Tensor:
    """Standard normal columns, orthogonal within blocks, which approximate the kernel better."""
    sizes = [min(width, count - start) for start in range(0, count, width)]
    directions = torch.cat([nn.init.orthogonal_(torch.empty(width, size)) for size in sizes], dim=1)
    return directions * torch.randn(width, count).norm(dim=0)
