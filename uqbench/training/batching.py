"""Shuffled, augmented training batches that depend only on the seed and the step."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from uqbench.interface.split import Split
from uqbench.training.randomness import derive_seed
from uqbench.training.recipe import Recipe


def augment(images: Tensor, padding: int, flip: bool) -> Tensor:
    """Crop each uint8 image (batch, height, width, channels) from a padded copy, and flip half."""
    count, height, width, _ = images.shape
    device = images.device
    offsets = torch.randint(2 * padding + 1, (2, count, 1), device=device)
    rows = offsets[0] + torch.arange(height, device=device)
    columns = offsets[1] + torch.arange(width, device=device)
    if flip:
        columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
    padded = functional.pad(images, (0, 0, padding, padding, padding, padding))
    each = torch.arange(count, device=device)
    return padded[each[:, None, None], rows[:, :, None], columns[:, None, :]]


def resized_crop(images: Tensor, smallest: float) -> Tensor:
    """Stretch a random window of each image to the whole, as floats on the same scale.

    The window has a uniform share of the area, and from 3/4 to 4/3 of the image's aspect ratio.
    """
    draws = torch.rand(4, len(images), device=images.device)
    area = smallest + (1 - smallest) * draws[0]
    widest = (-area.log()).clamp_max(math.log(4 / 3))  # so that the window fits
    stretch = ((2 * draws[1] - 1) * widest).exp()
    sides = torch.stack([area * stretch, area / stretch], dim=1).sqrt()
    centres = (1 - sides) * (2 * draws[2:].T - 1)
    maps = torch.cat([sides.diag_embed(), centres[:, :, None]], dim=2)
    planes = images.permute(0, 3, 1, 2).float()
    grid = functional.affine_grid(maps, list(planes.shape), align_corners=False)
    cropped = functional.grid_sample(planes, grid, padding_mode="border", align_corners=False)
    return cropped.permute(0, 2, 3, 1).contiguous()


class Batches:
    """`batches[step]` is that step's inputs and labels, so training can resume at any step."""

    def __init__(self, split: Split, recipe: Recipe, seed: int) -> None:
        self.split, self.recipe, self.seed = split, recipe, seed
        self.size = min(recipe.batch_size, len(split))
        whole, rest = divmod(len(split), self.size)
        # BatchNorm cannot train on a single input, so a last batch of one is always dropped.
        self.per_epoch = whole + (rest > 1 and not recipe.drop_last)
        self._epoch = -1

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        epoch, position = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            generator = torch.Generator().manual_seed(derive_seed(self.seed, epoch))
            self._order = self.split._place(torch.randperm(len(self.split), generator=generator))
            self._epoch = epoch
        start, end = position * self.size, (position + 1) * self.size
        stored, labels = self.split._stored(self._order[start:end])
        self.split._prefetch(self._order, slice(end, end + self.size))
        if stored.ndim == 4 and self.recipe.smallest_crop < 1:
            stored = resized_crop(stored, self.recipe.smallest_crop)
        if stored.ndim == 4 and (self.recipe.crop_padding or self.recipe.flip):
            stored = augment(stored, self.recipe.crop_padding, self.recipe.flip)
        return self.split._normalise(stored), labels
