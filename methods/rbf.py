"""A standard radial basis function network, which the DUQ paper sets its method against."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import nn

from uqbench import Backbone, Batch, Method, Model

from .duq import DUQ, KernelNetwork


class RBF(Method):
    """DUQ's kernels and loss, with centroids that learn by gradient, and no gradient penalty."""

    name = "rbf"
    paper = DUQ.paper
    note = DUQ.note
    lacks = DUQ.lacks
    scoring_options = DUQ.scoring_options
    saved_without = DUQ.saved_without

    feature_length: NonNegativeFloat = DUQ.feature_length
    length_scale: PositiveFloat = DUQ.length_scale
    centroid_size: PositiveInt | None = DUQ.centroid_size
    largest_centroid: NonNegativeInt = DUQ.largest_centroid
    loss: Literal["log-kernel", "kernel"] = DUQ.loss
    loss_scale: PositiveFloat = DUQ.loss_scale
    softmax_weight: NonNegativeFloat = DUQ.softmax_weight
    weight_deviation: PositiveFloat = DUQ.weight_deviation
    initial_weights: Literal["orthogonal", "normal"] = DUQ.initial_weights
    centroid_deviation: PositiveFloat | None = DUQ.centroid_deviation
    score: Literal["distance", "entropy", "feature-distance"] | None = DUQ.score

    fit_on = DUQ.fit_on
    predict = DUQ.predict

    def build(self, backbone: Backbone, classes: int) -> Model:
        return LearntCentroids(backbone, classes, DUQ(**self.options, penalty_weight=0))


class LearntCentroids(KernelNetwork):
    def __init__(self, backbone: Backbone, classes: int, options: DUQ) -> None:
        super().__init__(backbone, classes, options)
        self.centroids = nn.Parameter(self.centroids)  # so weight decay acts on them too

    def after_step(self, batch: Batch) -> None:
        """The optimiser has moved the centroids, so there is no average to keep."""
