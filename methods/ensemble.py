"""A deep ensemble."""

import torch
from pydantic import PositiveInt

from uqbench import Method, Prediction, Query


class Ensemble(Method):
    """The entropy of the mean probabilities of several classifiers.

    The members differ in initial weights and batch order. The first is `softmax`'s classifier.
    As in the DUQ paper's baseline, there is no adversarial training. Classifiers that were trained
    elsewhere can be the members too.
    """

    name = "ensemble"
    paper = "Lakshminarayanan et al. 2017, arXiv:1612.01474"
    needs = ("logits",)
    networks_option = "members"

    members: PositiveInt = 5
    """The number of classifiers. Given several checkpoints or modules, it takes them all by
    default, and so has one seed. With fewer members, each group of that many is one seed."""

    @property
    def networks(self) -> int:
        return self.members

    def predict(self, query: Query) -> Prediction:
        logits = torch.stack([query.outputs(member).logits for member in range(self.members)])
        return Prediction.of_samples(logits)

    def departures(self) -> list[str]:
        if self.on_frozen_backbone:
            return ["Its members share one frozen backbone, and differ only in their heads."]
        if self.trained_backbone and self.trained_backbone.pretrained:
            return ["Its members start from the same pretrained weights, and not at random."]
        return []
