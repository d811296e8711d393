"""What the preprocessing would lose of a user's pictures, and what to type to keep it."""

from statistics import median

from uqbench.inputs.images.levels import lost_contrast
from uqbench.inputs.reader import Reader
from uqbench.interface.preprocessing import Geometry

_LARGE_CUT = 0.45  # of the longer side. ImageNet's usual crop takes 34% from 4:3, and 42% from 3:2.
_MANY = 0.1  # of the images


def lost_values(sources: list[Reader], train: object, geometry: Geometry) -> list[str]:
    """Warnings about contrast, bands and pages. Training images that end up blank are an error."""
    # A range that suits an OoD set would ruin the training images, if it applies to them too.
    applies = any(source is train and source.survey().spreads for source in sources)
    warnings = []
    for source in sources:
        found = source.survey()
        stop = source is train and 2 * len(found.spreads) > len(found.shapes)
        spreads = found.spreads if source is train or not applies else []
        contrast = lost_contrast(source.name, spreads, geometry.value_range, stop)
        warnings += [*found.left_out, *filter(None, [contrast])]
    if geometry.value_range and not any(source.survey().spreads for source in sources):
        warnings.append("--value-range does nothing here: it is for images that are not 8-bit.")
    return warnings


def lost_edges(source: Reader, geometry: Geometry, network: str) -> list[str]:
    """A warning if a network's own crop takes much more than it does from an ordinary photo."""
    shapes, fraction = source.survey().shapes, min(1.0, geometry.crop_fraction)
    ratios = [width * geometry.height / (height * geometry.width) for height, width, _ in shapes]
    longer = [fraction * min(ratio, 1 / ratio) for ratio in ratios]  # the share kept of that side
    cuts = [1 - kept * fraction for kept in longer if 1 - kept > _LARGE_CUT]
    if geometry.resize != "crop" or not cuts or len(cuts) < _MANY * len(shapes):
        return []
    which = "the" if len(cuts) == len(shapes) else f"{len(cuts) / len(shapes):.0%} of the"
    return [
        f"The centre crop of {network} cuts off {median(cuts):.0%} of the picture in {which} "
        f"images of {source.name}. If their ends matter, pass --resize squash to keep it whole."
    ]
