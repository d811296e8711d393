"""Damaged copies of images, made row by row as they are read, and never stored."""

import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from typing import Any, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from uqbench.inputs.subset import Subset, read_rows
from uqbench.store.files import digest

VERSION = "daefbb73eb87a1b4fc880b42a8a3ed4962a296eefec6dc95fe85f50d05933a1b"
"""Change it with any edit that gives other pixels. Runs merge only where it is the same."""
SEVERITIES = (1, 2, 3, 4, 5)
SIDE = 32  # at which lengths are given in pixels. They grow with the image.

Randoms = list[np.random.Generator]
"""One for each image, so that it is damaged alike in any batch."""


def _transforms() -> Any:
    from torchvision.transforms.v2 import functional  # which takes seconds

    return functional


def _drawn(randoms: Randoms, draw: Callable[[np.random.Generator], np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack([draw(each) for each in randoms]))


def _gaussian_noise(images: Tensor, deviation: float, randoms: Randoms) -> Tensor:
    noise = _drawn(randoms, lambda random: random.standard_normal(images.shape[1:], np.float32))
    return images + 255 * deviation * noise


def _impulse_noise(images: Tensor, share: float, randoms: Randoms) -> Tensor:
    draws = _drawn(randoms, lambda random: random.random(images.shape[1:], np.float32))
    return images.masked_fill(draws < share / 2, 0).masked_fill(draws > 1 - share / 2, 255)


def _blur(images: Tensor, deviation: float, randoms: Randoms) -> Tensor:
    side = min(images.shape[2:])
    deviation *= max(1, side / SIDE)
    width, blur = 2 * min(int(3 * deviation) + 1, side - 1) + 1, _transforms().gaussian_blur
    return blur(blur(images.float(), [width, 1], [deviation]), [1, width], [deviation])


def _contrast(images: Tensor, factor: float, randoms: Randoms) -> Tensor:
    return _transforms().adjust_contrast(images, factor)


def _brightness(images: Tensor, factor: float, randoms: Randoms) -> Tensor:
    return _transforms().adjust_brightness(images, factor)


def _pixelation(images: Tensor, share: float, randoms: Randoms) -> Tensor:
    size, transforms = images.shape[2:], _transforms()
    share /= max(1, min(size) / SIDE) ** 0.5
    small = transforms.resize(images, [max(1, round(share * side)) for side in size])
    return transforms.resize(small, list(size), transforms.InterpolationMode.NEAREST_EXACT)


def _jpeg(images: Tensor, quality: float, randoms: Randoms) -> Tensor:
    def compressed(pixels: np.ndarray) -> np.ndarray:
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        image.save(file := io.BytesIO(), "JPEG", quality=int(quality))
        return np.atleast_3d(np.asarray(Image.open(file, formats=["JPEG"])))

    stacked = np.stack([*map(compressed, images.permute(0, 2, 3, 1).numpy())])
    return torch.from_numpy(stacked).permute(0, 3, 1, 2)


def _fog(images: Tensor, density: float, randoms: Randoms) -> Tensor:
    coarse = _drawn(randoms, lambda random: random.random((1, 4, 4), np.float32))
    veil = density * (0.6 + 0.4 * _transforms().resize(coarse, list(images.shape[2:])))
    return images + veil * (220.0 - images)


CORRUPTIONS: dict[str, tuple[Callable[[Tensor, float, Randoms], Tensor], tuple[float, ...]]] = {
    "gaussian-noise": (_gaussian_noise, (0.03, 0.05, 0.08, 0.12, 0.18)),
    "impulse-noise": (_impulse_noise, (0.01, 0.02, 0.04, 0.08, 0.15)),
    "blur": (_blur, (0.5, 0.7, 0.9, 1.2, 1.6)),
    "contrast": (_contrast, (0.7, 0.5, 0.35, 0.25, 0.15)),
    "brightness": (_brightness, (1.25, 1.5, 1.9, 2.4, 3.0)),
    "pixelation": (_pixelation, (0.8, 0.65, 0.5, 0.4, 0.25)),
    "jpeg": (_jpeg, (60, 35, 20, 10, 5)),
    "fog": (_fog, (0.25, 0.4, 0.55, 0.7, 0.85)),
}
"""By kind: what damages uint8 images (batch, channels, height, width), and its five strengths."""


@dataclass(frozen=True)
class Corrupted:
    """Stands in for an array of images (count, height, width, channels)."""

    images: np.ndarray
    kind: str
    severity: int

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        damage, strengths = CORRUPTIONS[self.kind]
        images = torch.from_numpy(read_rows(self.images, rows)).permute(0, 3, 1, 2)
        randoms = [np.random.default_rng([row, *self.kind.encode()]) for row in rows.tolist()]
        damaged = damage(images, strengths[self.severity - 1], randoms)
        if damaged.is_floating_point():
            damaged = damaged.round_().clamp_(0, 255).byte()
        return damaged.permute(0, 2, 3, 1).contiguous().numpy()


def corrupted(subset: Subset, kind: str, severity: int) -> Subset:
    inputs = cast(np.ndarray, Corrupted(subset.data.inputs, kind, severity))
    content = digest(subset.data_digest, kind, severity, _code())
    data = replace(subset.data, inputs=inputs, hashes=None, sketches=None)
    return replace(subset, name=kind, data=data, data_digest=content)


@cache
def _code() -> list[str]:
    return [VERSION, *map(metadata.version, ("numpy", "pillow", "torchvision"))]
