"""Telling a dead camera's frames from pictures, by statistics of their pixels.

A network's features often put a blank frame among the training images, so no method's threshold
can be trusted to reject one. Each statistic here is low on one kind of dead frame, and its limit
lies well under what the training images show.
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from pydantic import BaseModel, FiniteFloat, field_validator
from torch import Tensor
from torch.nn import functional

from uqbench.inputs.images.geometry import Geometry
from uqbench.inputs.subset import Subset, read_rows
from uqbench.interface.split import inference_batch_size


class Symptom(NamedTuple):
    fault: str
    ceiling: float
    """No limit is higher, so that uniform training images do not make the check a narrow one."""
    reach: float = 1.5
    """How far the limit lies under the training images' tail, in the tail's own lengths."""


SYMPTOMS = {
    "unclipped": Symptom("saturated", 0.15),
    "contrast": Symptom("blank", 4.5, reach=2),
    "correlation": Symptom("noise", 0.28),
    "fine_sharpness": Symptom("blurred", 0.22),
    "medium_sharpness": Symptom("blurred", 0.25),
    "coarse_sharpness": Symptom("blurred", 0.28),
}
"""By statistic. A frame that is under several limits gets the first one's fault."""

CLIPPED = 250
SHIFTS = ((1, 1), (1, -1), (0, 2), (2, 0), (2, 2), (2, -2), (0, 3), (3, 0))
"""Down and across. Resizing correlates the nearest neighbours even in noise, so they are absent."""
SMALLEST_SIDE = 8
SAMPLE, SAMPLE_PIXELS = 512, 2**25
SMALLEST_CLASS = 5


class FrameLimits(BaseModel):
    least: dict[str, FiniteFloat]
    """By statistic, the lowest value of a live frame."""
    sampled: int
    """How many training images they were learnt from."""
    failed: int
    """How many of those are under a limit."""

    @field_validator("least")
    @classmethod
    def _known(cls, least: dict[str, float]) -> dict[str, float]:
        if not least or least.keys() - SYMPTOMS.keys():
            raise ValueError(f"expected some of {', '.join(SYMPTOMS)}")
        return least

    def under(self, statistics: dict[str, Tensor]) -> Tensor:
        """Whether each frame is under each limit: (batch, limits)."""
        return torch.stack([statistics[name] < limit for name, limit in self.least.items()], dim=1)


def learn_limits(train: Subset, geometry: Geometry) -> FrameLimits | None:
    """From a bounded sample of the images. None for the tiniest images."""
    if min(geometry.height, geometry.width) < SMALLEST_SIDE:
        return None
    count = min(SAMPLE, max(SAMPLE // 4, SAMPLE_PIXELS // (geometry.height * geometry.width)))
    sample = train.where(np.sort(np.random.RandomState(0).permutation(len(train))[:count]))
    size = inference_batch_size((geometry.channels, geometry.height, geometry.width))
    parts = []
    for start in range(0, len(sample), size):
        images = torch.from_numpy(read_rows(sample.data.inputs, sample.rows[start : start + size]))
        parts.append(frame_statistics(images.permute(0, 3, 1, 2), geometry))
    statistics = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
    return limits_of(statistics, sample.labels)


def limits_of(statistics: dict[str, Tensor], labels: np.ndarray) -> FrameLimits:
    classes, counts = np.unique(labels, return_counts=True)
    least = {}
    for name, column in statistics.items():
        values = column.double().numpy()
        # A class such as "empty tray" may be rare and look dead, and yet it is to be recognised.
        typical = [np.median(values[labels == each]) for each in classes[counts >= SMALLEST_CLASS]]
        _, ceiling, reach = SYMPTOMS[name]
        limit = min(ceiling, _under_the_tail(values, reach), *(each / 2 for each in typical))
        if name == "correlation" and np.median(values) < ceiling:
            limit = 0  # Most of the images look like noise, and theirs is a matter of chance.
        least[name] = float(f"{limit:.3g}")
    limits = FrameLimits(least=least, sampled=len(labels), failed=0)
    return limits.model_copy(update={"failed": int(limits.under(statistics).any(dim=1).sum())})


def _under_the_tail(values: np.ndarray, reach: float) -> float:
    """A value that new images rarely fall under, even if these few are all that is known.

    The lowest twentieth has no say, since it may hold dead frames. From there the limit goes on
    down, on a logarithmic scale, by `reach` times the distance from the median.
    """
    skipped = max(len(values) // 20, min(3, len(values) // 10))
    low, median = np.sort(values)[skipped], np.median(values)
    return float(low * min(0.7, (low / median) ** reach)) if low > 0 else 0.0


def frame_statistics(pixels: Tensor, geometry: Geometry) -> dict[str, Tensor]:
    """Of images (batch, channels, height, width) with values from 0 to 255. Each is (batch,).

    Stored detectors hold limits on these, so a changed formula needs a new name.
    """
    grey = reduce(torch.add, (each.float() for each in pixels.split(1, dim=1))) / pixels.shape[1]
    inside = torch.ones_like(grey[:1])
    if geometry.resize == "pad":  # whose bars would give a blank frame contrast and sharp edges
        inside = grey.amax(dim=2, keepdim=True).sign() * grey.amax(dim=3, keepdim=True).sign()
    clipped = _total((pixels >= CLIPPED).float()) / pixels.shape[1]
    statistics = {"unclipped": 1 - clipped / _total(inside).clamp_min(1)}

    # Halved until the shorter side is under 12. The third last level has some 32 pixels a side,
    # whatever the network takes, and there a sensor's noise has mostly averaged out.
    side = min(geometry.height, geometry.width)
    levels = [(grey, inside)]
    for _ in range(0 if side < 12 else max(2, int(math.log2(side / 6)))):
        sums, shares = levels[-1]
        levels.append((functional.avg_pool2d(sums, 2), functional.avg_pool2d(shares, 2)))
    levels = [(sums / shares.clamp_min(1e-6), shares) for sums, shares in levels[-5:]]
    picture, weights = levels[-3:][0]
    brightness = _mean(picture, weights)
    centred = picture - brightness[:, None, None, None]
    deviation = _mean(centred.square(), weights).sqrt()
    # A sensor's noise grows with the root of the light, so a dark scene needs less contrast.
    statistics["contrast"] = deviation * 12 / (brightness + 16).sqrt()
    statistics["correlation"] = _correlation(centred * weights)

    details = [_detail(*level) for level in levels]
    names = ("coarse_sharpness", "medium_sharpness", "fine_sharpness")
    for name, fine, coarse in zip(names, details[-3::-1], details[::-1], strict=False):
        # A ramp has contrast, but no detail at any scale.
        statistics[name] = fine / torch.maximum(coarse, deviation / 4).clamp_min(1e-6)
    return {name: statistics[name] for name in SYMPTOMS if name in statistics}


def _total(values: Tensor) -> Tensor:
    return values.sum(dim=(1, 2, 3))


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return _total(values * weights) / _total(weights).clamp_min(1e-6)


def _correlation(centred: Tensor) -> Tensor:
    """The strongest, of either sign, between the picture and a shifted copy."""
    height, width = centred.shape[2:]
    padded = functional.pad(centred, (3, 3, 0, 3))
    products = [
        _total(centred * padded[:, :, down : down + height, 3 + across : 3 + across + width])
        for down, across in SHIFTS
    ]
    return torch.stack(products).abs().amax(dim=0) / _total(centred.square()).clamp_min(1e-6)


def _detail(picture: Tensor, shares: Tensor) -> Tensor:
    """How far pixels lie from the mean of their four neighbours.

    The fourth power lets a few sharp edges count, however much plain background is around them.
    """

    def neighbours(values: Tensor) -> list[Tensor]:
        rows, columns = values[:, :, :, 1:-1], values[:, :, 1:-1]
        return [rows[:, :, 2:], rows[:, :, :-2], columns[..., 2:], columns[..., :-2]]

    offsets = picture[:, :, 1:-1, 1:-1] - reduce(torch.add, neighbours(picture)) / 4
    off_the_bars = reduce(torch.mul, neighbours(shares.sign()))
    return _mean(offsets.square().square(), off_the_bars).sqrt().sqrt()
