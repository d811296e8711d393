"""SHE: the simplified Hopfield energy."""

import torch
from torch import Tensor

from uqbench import Outputs, PostHoc

from .mahalanobis import features_of, with_index


class SHE(PostHoc):
    """The inner product of the features with the predicted class's pattern, negated: −f · m_ŷ.

    m_c is the mean f of the training inputs of class c that are classified rightly. A class that
    has none takes all of its inputs.
    """

    name = "she"
    paper = "Zhang et al., ICLR 2023"
    needs = ("logits",)

    def fit(self, train: Outputs) -> None:
        labels, first = train.labels, train.take(slice(1))
        classes, width = first.logits.shape[1], first.features.shape[1]
        right = train.collect(lambda chunk: chunk.logits.argmax(dim=1) == chunk.labels)
        used = right | (labels[right].bincount(minlength=classes) == 0)[labels]
        sums = labels.new_zeros(classes + 1, width, dtype=torch.float64)  # the last for the unused
        for features, own in with_index(train, features_of, labels.where(used, classes)):
            sums.index_add_(0, own, features.double())
        sums = sums[:-1]
        self.patterns = sums / labels[used].bincount(minlength=classes).clamp_min(1)[:, None]

    def uncertainty(self, outputs: Outputs) -> Tensor:
        return -(outputs.features * self.patterns[outputs.logits.argmax(dim=1)]).sum(dim=1)
