"""What the preprocessing would lose of a user's pictures, and what to type to keep it."""

import math
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from uqbench.inputs.images.geometry import Geometry
from uqbench.inputs.images.levels import Spread, lost_contrast
from uqbench.messages.errors import BadInput

SAMPLED_VALUES = 64  # images, of those that are not 8-bit
_LARGE_CUT = 0.45  # of the longer side. ImageNet's usual crop takes 34% from 4:3, and 42% from 3:2.
_MANY = 0.1  # of the images
_SAME_SHAPE = 0.04  # between logarithms of width over height: a bar of about a pixel in 64
_OTHER_BARS = 0.2  # of the images


@dataclass(frozen=True)
class Survey:
    """What a sample of a set's images is like. It is from the first split."""

    shapes: list[tuple[int, ...]] = field(default_factory=list)
    """The upright (height, width, channels) of each."""
    spreads: list[Spread] = field(default_factory=list)
    """Of those that are not 8-bit."""
    left_out: list[str] = field(default_factory=list)
    """Warnings about bands and pages that go unread."""


def lost_values(
    surveys: list[tuple[str, Survey]], train: Survey | None, geometry: Geometry
) -> list[str]:
    """Warnings about contrast, bands and pages. A set that ends up blank is an error."""
    # A range that suits an OoD set would ruin the training images, if it applies to them too.
    applies = train is not None and train.spreads
    warnings = []
    for name, found in surveys:
        stop = 2 * len(found.spreads) > len(found.shapes)
        spreads = found.spreads if found is train or not applies else []
        contrast = lost_contrast(name, spreads, geometry.value_range, stop)
        warnings += [*found.left_out, *filter(None, [contrast])]
    if geometry.value_range and not any(found.spreads for _, found in surveys):
        warnings.append("--value-range does nothing here: it is for images that are not 8-bit.")
    return warnings


def lost_edges(name: str, found: Survey, geometry: Geometry, network: str) -> list[str]:
    """A warning if a network's own crop takes much more than it does from an ordinary photo."""
    shapes, fraction = found.shapes, min(1.0, geometry.crop_fraction)
    ratios = [width * geometry.height / (height * geometry.width) for height, width, _ in shapes]
    longer = [fraction * min(ratio, 1 / ratio) for ratio in ratios]  # the share kept of that side
    cuts = [1 - kept * fraction for kept in longer if 1 - kept > _LARGE_CUT]
    if geometry.resize != "crop" or not cuts or len(cuts) < _MANY * len(shapes):
        return []
    which = "the" if len(cuts) == len(shapes) else f"{len(cuts) / len(shapes):.0%} of the"
    return [
        f"The centre crop of {network} cuts off {median(cuts):.0%} of the picture in {which} "
        f"images of {name}. If their ends matter, pass --resize squash to keep it whole."
    ]


def refuse_telling_bars(inside: Survey, outside: Survey, name: str) -> None:
    """Padding shows an image's shape, by which any method could tell two sets apart."""
    ours, theirs = (np.sort([math.log(w / h) for h, w, _ in x.shapes]) for x in (inside, outside))
    # Kolmogorov and Smirnov's distance, with shapes that give the same bars taken as equal.
    distance = max(
        (np.arange(1, len(a) + 1) / len(a) - np.searchsorted(b, a + _SAME_SHAPE) / len(b)).max()
        for a, b in ((ours, theirs), (theirs, ours))
    )
    noise = 1.63 * math.sqrt(1 / len(ours) + 1 / len(theirs))
    if distance > np.clip(noise, _OTHER_BARS, 0.9):
        raise BadInput(
            f"The images of {name} have other shapes than the ID images, so the bars of --resize "
            "pad would give them away, and flatter every method. Pass --resize squash or --resize "
            "crop. If the model needs its bars, crop those images to the shapes of the ID ones."
        )
