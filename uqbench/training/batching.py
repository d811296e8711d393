"""Shuffled, augmented training batches that depend only on the seed and the step."""

import torch
from torch import Tensor

from uqbench.inputs.stored_split import StoredSplit
from uqbench.training.randomness import derive_seed
from uqbench.training.recipe import Recipe


class Batches:
    """`batches[step]` is that step's inputs and labels, so training can resume at any step."""

    def __init__(self, split: StoredSplit, recipe: Recipe, seed: int) -> None:
        self.split, self.recipe, self.seed = split, recipe, seed
        self.size = min(recipe.batch_size, len(split))
        whole, rest = divmod(len(split), self.size)
        # BatchNorm cannot train on a single input, so a last batch of one is always dropped.
        self._per_pass = whole + (rest > 1 and not recipe.drop_last)
        self.per_epoch = max(self._per_pass, recipe.least_steps_per_epoch)
        self._pass = -1

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        passes, position = divmod(step, self._per_pass)
        if passes != self._pass:
            generator = torch.Generator().manual_seed(derive_seed(self.seed, passes))
            self._order = self.split.placed(torch.randperm(len(self.split), generator=generator))
            self._pass = passes
        rows = slice(position * self.size, (position + 1) * self.size)
        return self.split.batch(rows, self._order, self.recipe)
