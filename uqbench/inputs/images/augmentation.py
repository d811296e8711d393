"""Random crops and flips of a training batch, on its device."""

import math

import torch
from torch import Tensor
from torch.nn import functional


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
