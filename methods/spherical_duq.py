"""Spherical DUQ: uqbench's own variant of DUQ, whose kernels and centroids are in `duq.py`.

It differs from that paper in five ways:

- f is scaled to a fixed length. Otherwise the clearest inputs, whose features are the longest, lie
  far from their class's mean, and σ differs in effect between networks. Features that are longer
  than any in a sample of the training data are divided by that longest length, so an input far from
  the data stays far from the centroids.
- The loss is mostly the cross-entropy of K/ΣK. It learns the classes as fast as a softmax does,
  while the paper's loss, at a small weight, keeps each class near its centroid.
- W starts as one orthogonal matrix for all classes. A random W stretches some directions of f more
  than others, and differently for each class, so the first distances do not compare.
- The score is the distance from f to the nearest class mean, without W. A long training shrinks W
  in the directions that do not tell classes apart, where unfamiliar inputs may differ most. The
  means take one pass over the training data. With free lengths the score stays −max log K, as it
  does behind a frozen backbone, where W is all that has learnt the classes.
- A step is cheaper: a weak penalty sees an eighth of the batch, and there is no second pass.

Its defaults were chosen on validation data: single trainings on CIFAR-10, and frozen ResNet-18
features, against Tiny ImageNet's validation part, MNIST's training images and Textures. But the
fixed length, the softmax term and the score without W were sought with test results in view, and
the exception for frozen backbones was settled so. No data set changes the defaults.
"""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

from ._duq_variants import Score, Share
from .duq import DUQ


class SphericalDUQ(DUQ):
    """The distance to the nearest class mean, among features of one length from DUQ's kernels."""

    name = "spherical-duq"
    paper = ""
    note = (
        "This is uqbench's own variant of DUQ, and not the paper's method. Its confidence is its "
        "largest kernel K, not a probability. NLL, Brier and ECE use K/ΣK."
    )

    feature_length: NonNegativeFloat = 5.0
    softmax_weight: NonNegativeFloat = 1.0
    loss_scale: PositiveFloat = 0.01
    initial_weights: Literal["normal", "orthogonal"] = "orthogonal"
    score: Score = None

    length_scale: PositiveFloat = 0.2
    weight_deviation: PositiveFloat | None = 0.2
    largest_centroid: NonNegativeInt = 128

    penalty_weight: NonNegativeFloat = 0.01
    penalty_classes: NonNegativeInt = 0
    penalty_share: Share = 0.125
    centroid_update: Literal["second-pass", "training-pass"] = "training-pass"

    def departures(self) -> list[str]:
        return []  # it has no paper to depart from
