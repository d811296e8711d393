"""What the preprocessing would lose of a user's pictures, and what to type to keep it."""

from dataclasses import dataclass, field
from statistics import median

from uqbench.inputs.images.geometry import Geometry
from uqbench.inputs.images.levels import Spread, lost_contrast

SAMPLED_VALUES = 64  # images, of those that are not 8-bit
_LARGE_CUT = 0.45  # of the longer side. ImageNet's usual crop takes 34% from 4:3, and 42% from 3:2.
_MANY = 0.1  # of the images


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
    """Warnings about contrast, bands and pages. Training images that end up blank are an error."""
    # A range that suits an OoD set would ruin the training images, if it applies to them too.
    applies = train is not None and train.spreads
    warnings = []
    for name, found in surveys:
        stop = found is train and 2 * len(found.spreads) > len(found.shapes)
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
