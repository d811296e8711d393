"""From values that are not 8-bit to the 256 levels that a network gets, alike for every image."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uqbench.inputs.images.geometry import ValueRange
from uqbench.messages.errors import BadInput

BLANK_LEVELS = 4
"""A picture with fewer levels than this is as good as blank."""
_FEW_LEVELS = 50
_STRAY_SHARE = 0.001  # of the pixels at either end, which may be a sensor's dead or hot ones
_SAMPLED_PIXELS = 2**16


def white_of(dtype: np.dtype) -> int:
    """An array's type alone sets the scale, so that an image means the same in any company."""
    return 1 if dtype.kind in "bf" else 65535 if (dtype.kind, dtype.itemsize) == ("u", 2) else 255


def why_unscalable(values: np.ndarray, white: int, given: ValueRange | None) -> str | None:
    low, high = values.min(), values.max()
    if not (np.isfinite(low) and np.isfinite(high)):
        return "it has values that are NaN or infinite"
    if given is None and (low < 0 or high > white):
        return (
            f"it has values from {low:g} to {high:g}, outside 0 to {white}. Give it in that range, "
            "without normalisation, or run with --value-range BLACK,WHITE"
        )
    return None


def eight_bits(values: np.ndarray, white: int, given: ValueRange | None) -> np.ndarray:
    """The `given` range, or else 0 to `white`, becomes 0 to 255."""
    if given is None:
        return np.rint(values * (255 / white)).astype(np.uint8)
    shares = (values.astype(np.float64) - given[0]) / (given[1] - given[0])
    return np.rint(shares.clip(0, 1) * 255).astype(np.uint8)


class Spread(NamedTuple):
    """Where one image's values lie, and what its type takes as white."""

    low: float
    high: float
    white: int
    scalable: bool = True
    """False for a 16-bit colour file, of which Pillow gives only the upper 8 bits."""


def spread_of(values: np.ndarray, white: int) -> Spread | None:
    sample = values.ravel()[:: 1 + values.size // _SAMPLED_PIXELS].astype(np.float64)
    if not np.isfinite(sample).all():
        return None
    low, high = np.quantile(sample, [_STRAY_SHARE, 1 - _STRAY_SHARE], method="nearest")
    return Spread(float(low), float(high), white)


def lost_contrast(
    name: str, spreads: Sequence[Spread], given: ValueRange | None, stop: bool
) -> str | None:
    """A warning if the images keep few levels. With `stop`, keeping next to none is an error."""
    if not spreads:
        return None
    low, high = min(each.low for each in spreads), max(each.high for each in spreads)
    usual = max(each.white for each in spreads)
    black, white = given or (0, usual)
    found = f"The values of the images in {name} run from about {low:,.6g} to {high:,.6g}"
    remedy = f"Pass --value-range {_rounded_outwards(low, high)} to scale every image alike."
    if not all(each.scalable for each in spreads):
        remedy = "Put these colour images in an npz, and pass --value-range BLACK,WHITE."
    outside = sum(each.low < black or each.high > white for each in spreads) > len(spreads) / 2
    if outside and stop and given is None:
        raise BadInput(f"{found}, outside the 0 to {usual:,} of their type. {remedy}")
    levels = 255 * max(0, min(high, white) - max(low, black)) / (white - black)
    if levels >= _FEW_LEVELS or low == high or (given is None and (outside or usual == 255)):
        return None
    message = (
        f"{found}. With {black:,g} as black and {white:,g} as white, they keep "
        f"{round(levels) + 1} of 256 levels, so their contrast is lost. {remedy}"
    )
    if stop and levels < BLANK_LEVELS and given is None:
        raise BadInput(message)
    return message


def _rounded_outwards(low: float, high: float) -> str:
    step = 10.0 ** (math.floor(math.log10(high - low)) - 1) if high > low else 1
    return (
        f"{math.floor(low / step) * step:.12g},{math.ceil(high / step + (low == high)) * step:.12g}"
    )
