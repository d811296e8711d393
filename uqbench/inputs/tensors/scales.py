"""The scale of images that a caller has preprocessed, and when two sets cannot share one.

Far data may have any range, so a range alone proves nothing. A set is refused only for a mark that
another preprocessing leaves: the levels of 8-bit pixels, or values that stop at black and white.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor
from torch.utils._pytree import keystr, tree_leaves_with_path

from uqbench.messages.errors import BadInput

_CHANNELS = (1, 3, 4)
_FEWEST_LEVELS = 8
_MANY_IMAGES = 16
_BELOW_BLACK = -0.25  # which the overshoot of bicubic resizing does not reach
_NORMALISED = 10  # which normalised pixels stay under
_FAR_BEYOND = 0.12  # of the range, which is more than two channels' ranges differ by
_SAMPLED, _MOST_SAMPLED = 2**13, 2**16  # pixels of one batch, and of a set


class Scale(BaseModel):
    low: float
    high: float
    step: float | None
    """Between the levels of the first channel, if it has at most 256 that are evenly spaced."""
    levels: tuple[float, float]
    """The least and the greatest value in that channel."""
    binary: bool
    """Whether there are at most two."""
    white: float | None
    """1 or 255, if these are plainly pixels from 0 to that."""
    centred: bool
    """Whether a good part of the values lie well below 0."""
    bounded: bool
    """Whether the values stop at a black, as those of added noise do not."""
    smooth: bool
    """Whether neighbouring pixels are alike, as in noise they are not."""

    def __str__(self) -> str:
        return f"from {self.low:.3g} to {self.high:.4g}"

    def shares_levels(self, other: "Scale") -> bool:
        """Whether both are the same function of 8-bit pixels."""
        if not other.step:
            return False
        if not self.step:  # they were resized as floats, so only their range shows their levels
            span = self.levels[1] - self.levels[0]
            inside = other.levels[1] < self.levels[1] + span / 10
            return inside and math.isclose(255 * other.step, span, rel_tol=0.1)
        ends = np.array([*self.levels, *other.levels, other.levels[0] + other.step])
        steps = (ends - ends.min()) / self.step
        return bool(steps.max() < 255.5 and np.allclose(steps, steps.round(), rtol=0, atol=0.05))

    def contradicts(self, fitted: "Scale") -> bool:
        if fitted.white:
            overshoot = _BELOW_BLACK * (fitted.white if self.high > _NORMALISED else 1)
            below = self.low < overshoot and (self.bounded or (self.smooth and self.centred))
            # A frame that is nearly black may hold only 0 and 1, out of 255.
            other_white = self.white not in (None, fitted.white)
            return below or (other_white and not (self.binary and self.white == 1))
        if fitted.shares_levels(self):
            return False
        normalised = fitted.low < _BELOW_BLACK and (fitted.centred or fitted.bounded)
        lightest = 255 * (1 - _BELOW_BLACK)
        undivided = max(128, 10 * fitted.high) < self.high < lightest
        if normalised and (self.white or (undivided and self.low > _BELOW_BLACK * self.high)):
            return True
        # 8-bit pixels cannot be darker than black, nor lighter than white.
        black, white = fitted.levels
        spans_all = fitted.step and white - black > 254.5 * fitted.step
        beyond = max(black - self.levels[0], self.levels[1] - white)
        return bool(spans_all and self.step and beyond > _FAR_BEYOND * (white - black))


class _Pixels:
    """What is kept of one set's images."""

    def __init__(self) -> None:
        self.lows: list[np.ndarray] = []
        self.highs: list[np.ndarray] = []
        self.sample: list[np.ndarray] = []
        self.patterned = 0
        """The number of images that are not of one colour."""
        self.jumps: list[np.ndarray] = []
        """From each pixel of the sample to the next in its image."""

    def add(self, images: Tensor) -> None:
        """(batch, channels, pixels)"""
        lows, highs = (each.float().cpu().numpy() for each in (images.amin(2), images.amax(2)))
        if not (valid := np.isfinite((highs - lows.astype(float)).sum(axis=1))).any():
            return
        self.lows.append(lows[valid].min(axis=0))
        self.highs.append(highs[valid].max(axis=0))
        self.patterned += int((highs - lows > 1e-4 * np.abs(highs)).any(axis=1)[valid].sum())
        if sum(map(len, self.sample)) < _MOST_SAMPLED:
            first = images[:, 0].flatten()
            stride = len(first) // _SAMPLED | 1
            pairs = torch.stack([first[:-1:stride], first[1::stride]]).cpu().double().numpy()
            pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
            self.sample.append(pairs[0])
            self.jumps.append(np.abs(pairs[1] - pairs[0]))

    def scale(self, independent: bool) -> Scale:
        lows, highs = np.min(self.lows, axis=0), np.max(self.highs, axis=0)
        sample = np.concatenate(self.sample)
        levels, counts = np.unique(sample, return_counts=True)
        step = _step(levels) if self.patterned and len(sample) >= 2 * len(levels) else None
        # One image that is light all over may fill 0 to 1 roughly, by chance. Many do not.
        slack = 0.05 if independent and self.patterned >= _MANY_IMAGES else 1e-3

        def reaches(white: float) -> bool:
            if not self.patterned or lows.min() < -1e-4 * white or highs.max() > 1.0001 * white:
                return False
            whole = levels * 255 / white
            counted = step and math.isclose(step, white / 255, rel_tol=0.01)
            if counted and np.allclose(whole, whole.round(), rtol=0, atol=0.01):
                return True
            return bool(lows.max() <= slack * white and highs.min() >= (1 - slack) * white)

        piled = counts[0] >= max(_FEWEST_LEVELS, len(sample) / 1000)
        return Scale(
            low=lows.min(),
            high=highs.max(),
            step=step,
            levels=(lows[0], highs[0]),
            binary=len(levels) <= 2,
            white=next(filter(reaches, (1, 255)), None),
            centred=(sample < _BELOW_BLACK).mean() > 0.1,
            bounded=bool(self.patterned and (step or piled)),
            # In Gaussian noise a jump is 1.13 deviations on average.
            smooth=bool(self.patterned and np.concatenate(self.jumps).mean() < sample.std() / 2),
        )


def _step(levels: np.ndarray) -> float | None:
    if not _FEWEST_LEVELS <= len(levels) <= 256:
        return None
    span = levels[-1] - levels[0]
    step = span / round(span / np.diff(levels).min())
    steps = (levels - levels[0]) / step
    even = steps[-1] < 255.5 and np.allclose(steps, steps.round(), rtol=0, atol=0.05)
    return float(step) if even else None


class Scales:
    """Of each image in a set's inputs, batch by batch. Rows of features have none."""

    def __init__(self) -> None:
        self._pixels: dict[str, _Pixels] = defaultdict(_Pixels)

    def add(self, inputs: Any) -> None:
        for path, part in tree_leaves_with_path(inputs):
            if "mask" not in keystr(path) and (images := as_images(part)) is not None:
                self._pixels[keystr(path)].add(images.detach().flatten(2))

    def found(self, independent: bool = True) -> dict[str, Scale]:
        """Frames that one camera took in a row are not `independent`."""
        return {name: x.scale(independent) for name, x in self._pixels.items() if x.lows}


def as_images(part: Tensor) -> Tensor | None:
    """(batch, channels, height, width), from images with their channels first, last or left out."""
    if part.ndim == 3 and part.shape[1] == part.shape[2] >= 8 and part.is_floating_point():
        part = part[:, None]
    if part.is_complex() or part.ndim != 4 or not {part.shape[1], part.shape[3]} & {*_CHANNELS}:
        return None
    images = part if part.shape[1] in _CHANNELS else part.movedim(3, 1)
    images = images if images.is_floating_point() else images.float()
    return images if min(images.shape[2:]) > 1 else None


def require_one_scale(
    ours: Mapping[str, Scale], name: str, fitted: Mapping[str, Scale], fitted_name: str
) -> None:
    for key in ours.keys() & fitted.keys():
        if ours[key].contradicts(fitted[key]):
            raise BadInput(
                f"The images of {name} have values {ours[key]}, and those of {fitted_name} "
                f"{fitted[key]}. They were not preprocessed alike, and the scale alone would tell "
                "them apart. Give them the same division by 255, and the same mean and deviation."
            )
