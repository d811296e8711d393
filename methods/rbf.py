"""A standard radial basis function network, which the DUQ paper sets its method against."""

from typing import ClassVar, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import nn

from uqbench import Backbone, Batch, Model

from ._duq_variants import OtherForms
from .duq import DUQ, VariedNetwork


class RBF(OtherForms):
    """DUQ's kernels and loss, with centroids that learn by gradient, and no gradient penalty.

    Its score and its defaults are those of `duq`. The centroids are parameters, so the optimiser's
    weight decay moves them too.
    """

    name = "rbf"
    paper = DUQ.paper
    note = DUQ.note
    lacks = DUQ.lacks
    saved_without: ClassVar = {"largest_centroid": 0, "least_frozen_scale": 0}

    length_scale: PositiveFloat = DUQ.length_scale
    """The kernels' length scale, σ."""
    centroid_size: PositiveInt | None = DUQ.centroid_size
    """The size of a centroid, n. By default it is the feature width, if W fits."""
    largest_centroid: NonNegativeInt = DUQ.largest_centroid
    """The most that the default n may be. At 0 there is no such limit."""
    least_frozen_scale: NonNegativeFloat = DUQ.least_frozen_scale
    """The root mean square that the entries of frozen features are scaled up to, if it is less."""
    loss: Literal["log-kernel", "kernel"] = DUQ.loss
    """Whether the loss is computed from the "kernel" K or from the "log-kernel"."""
    loss_scale: PositiveFloat = DUQ.loss_scale
    """A factor on the loss, which is summed over the classes."""
    weight_deviation: PositiveFloat | None = DUQ.weight_deviation
    """The standard deviation of the initial W's entries. By default it is √(0.2 / width)."""
    centroid_deviation: PositiveFloat | None = DUQ.centroid_deviation
    """The standard deviation of random initial centroids. By default they start at the class
    means."""

    predict = DUQ.predict

    def build(self, backbone: Backbone, classes: int) -> Model:
        return LearntCentroids(backbone, classes, DUQ(**self.options, penalty_weight=0))

    def departures(self) -> list[str]:
        return self.other_forms() + super().departures()


class LearntCentroids(VariedNetwork):
    def __init__(self, backbone: Backbone, classes: int, options: DUQ) -> None:
        super().__init__(backbone, classes, options)
        self.centroids = nn.Parameter(self.centroids)  # so weight decay acts on them too

    def after_step(self, batch: Batch) -> None:
        """The optimiser has moved the centroids, so there is no average to keep."""
