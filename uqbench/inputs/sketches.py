"""A few numbers for an image, which stay nearly the same from frame to frame of a burst.

There are two views. The amplitudes of its coarse waves suit a detailed image, since moving the
camera changes only their phases. A thumbnail suits a smooth one, whose waves are mostly noise.
Brightness and contrast are divided out of both. They are whole numbers, so that distances between
them are exact in float32, and every machine makes the same splits.
"""

from collections.abc import Iterable
from functools import reduce

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from uqbench.inputs.neighbours import near_pairs

_SIDE, _THUMBNAIL, _MOST_CYCLES = 32, 6, 10
_ENOUGH_ROWS = 2 * _SIDE  # of pixels. Skipping the others saves most of the time.
_AT_ONCE = 128  # images, whose sums then stay in the processor's cache
_LENGTH = 2000  # of a view: four times its square must be under 2**24

_TAPER = np.sin(np.pi * (np.arange(_SIDE) + 0.5) / _SIDE)  # since the edges change most
_WINDOW = torch.from_numpy(np.outer(_TAPER, _TAPER) / _TAPER.sum() ** 2)
_DOWN, _ACROSS = np.meshgrid(np.fft.fftfreq(_SIDE, 1 / _SIDE), range(_SIDE // 2 + 1), indexing="ij")
_CYCLES = np.hypot(_DOWN, _ACROSS)
_KEPT = (_CYCLES <= _MOST_CYCLES) & ((_ACROSS > 0) | (_DOWN > 0))
_WAVES = int(_KEPT.sum())
WIDTH = _WAVES + 3 * _THUMBNAIL**2


def sketches_of(images: Tensor) -> np.ndarray:
    """int16 (images, WIDTH), from (images, channels, height, width) on any scale."""
    return np.vstack([_sketched(part) for part in images.split(_AT_ONCE)])


def _sketched(images: Tensor) -> np.ndarray:
    small = _shrunk(images[:, :3], _SIDE)
    thumbnail = _shrunk(small, _THUMBNAIL)[:, np.arange(3) % small.shape[1]].flatten(1).double()
    grey = reduce(torch.add, small.float().unbind(dim=1)).double()
    # Less the first value before the mean, so that a flat image is exactly zero.
    thumbnail, grey = thumbnail - thumbnail[:, :1], grey - grey[:, :1, :1]
    grey -= (grey.flatten(1) @ _WINDOW.flatten())[:, None, None]
    waves = torch.fft.rfft2(grey * _WINDOW).numpy()[:, _KEPT]
    # A photo's amplitudes fall with the frequency, and the strongest few would decide alone.
    amplitudes = np.sqrt(np.abs(waves) * _CYCLES[_KEPT])
    views = amplitudes, (thumbnail - thumbnail.mean(dim=1, keepdim=True)).numpy()
    scaled = [x * _LENGTH / np.linalg.norm(x, axis=1, keepdims=True).clip(min=1e-30) for x in views]
    return np.nan_to_num(np.hstack(scaled)).round().astype(np.int16)


def stored_sketches(images: Iterable[np.ndarray]) -> np.ndarray:
    """The same from images of one size, each uint8 (height, width, channels)."""
    rows = np.stack([image[:: max(1, len(image) // _ENOUGH_ROWS)] for image in images])
    return sketches_of(torch.from_numpy(rows).permute(0, 3, 1, 2))


def near_images(sketches: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """An image of one colour is near no other, since its brightness is all that it has."""
    patterned = np.flatnonzero(sketches[:, :_WAVES].any(axis=1))
    return patterned[near_pairs(np.hsplit(sketches[patterned], [_WAVES]), classes[patterned])]


def mostly_flat(sketches: np.ndarray) -> bool:
    """Images of one colour are so few that they repeat by chance."""
    return bool(sketches[:, :_WAVES].any(axis=1).mean() < 0.5)


def _shrunk(images: Tensor, side: int) -> Tensor:
    if images.shape[2:] == (side, side):
        return images
    return functional.interpolate(images, (side, side), mode="bilinear", antialias=True)
