"""A few numbers for an image, which stay nearly the same from frame to frame of a burst.

They are the amplitudes of its coarse waves. Moving the camera changes the waves' phases, and
brightness and contrast are divided out. They are whole numbers, so that distances between them are
exact in float32, and every machine makes the same splits.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

SIDE = 32
_MOST_CYCLES = 10
_ENOUGH_ROWS = 2 * SIDE  # of pixels. Skipping the others saves most of the time.
_LENGTH = 2000  # of a sketch: four times its square must be under 2**24

_TAPER = np.sin(np.pi * (np.arange(SIDE) + 0.5) / SIDE)  # since the edges change most
_WINDOW = np.outer(_TAPER, _TAPER) / _TAPER.sum() ** 2
_DOWN, _ACROSS = np.meshgrid(np.fft.fftfreq(SIDE, 1 / SIDE), range(SIDE // 2 + 1), indexing="ij")
_CYCLES = np.hypot(_DOWN, _ACROSS)
_KEPT = (_CYCLES <= _MOST_CYCLES) & ((_ACROSS > 0) | (_DOWN > 0))
WIDTH = int(_KEPT.sum())


def sketches_of(images: Tensor) -> np.ndarray:
    """int16 (images, WIDTH), from (images, channels, height, width) on any scale."""
    small = functional.interpolate(images, (SIDE, SIDE), mode="bilinear", antialias=True).numpy()
    grey = sum(small[:, channel].astype(float) for channel in range(small.shape[1]))
    grey -= grey[:, :1, :1].copy()  # so that a flat image is exactly zero
    grey -= np.einsum("nij,ij->n", grey, _WINDOW)[:, None, None]
    waves = torch.fft.rfft2(torch.from_numpy(grey * _WINDOW)).numpy()[:, _KEPT]
    # A photo's amplitudes fall with the frequency, and the strongest few would decide alone.
    amplitudes = np.sqrt(np.abs(waves) * _CYCLES[_KEPT])
    lengths = np.linalg.norm(amplitudes, axis=1, keepdims=True).clip(min=1e-30)
    return np.nan_to_num(amplitudes * _LENGTH / lengths).round().astype(np.int16)


def stored_sketches(images: Iterable[np.ndarray]) -> np.ndarray:
    """The same from images of one size, each uint8 (height, width, channels)."""
    rows = np.stack([image[:: max(1, len(image) // _ENOUGH_ROWS)] for image in images])
    return sketches_of(torch.from_numpy(rows).permute(0, 3, 1, 2))
