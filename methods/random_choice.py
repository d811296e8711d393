"""Labelling by chance."""

import torch
from torch import Tensor

from uqbench import Pool, Selector


class RandomChoice(Selector):
    """Any inputs, each as likely as the next. Every other way of choosing is measured against it.

    Pair it with a method that trains a network of its own, as in `random@duq`, to tell what that
    method's choices gain from what its network does.
    """

    name = "random"
    chooses_without_labels = True

    def choose_batch(self, pool: Pool, count: int) -> Tensor:
        return torch.randperm(len(pool))[:count]
