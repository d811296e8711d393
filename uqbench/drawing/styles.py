"""One look per method, the same in every figure of a run."""

from collections.abc import Iterable
from dataclasses import dataclass

# Okabe and Ito's colours, then Paul Tol's muted ones: both were made for colour-blind readers.
# No palette keeps 15 apart, so a panel holds few curves, and dashes and markers differ too.
_COLOURS = (
    "#0072b2", "#e69f00", "#009e73", "#cc3311", "#cc79a7", "#56b4e9", "#332288", "#999933",
    "#882255", "#44aa99", "#ee7733", "#117733", "#aa4499", "#6699cc", "#664400", "#cc6677",
)  # fmt: skip
_DASHES = ((), (5, 1.5), (1.2, 1.2), (5, 1.2, 1.2, 1.2), (2.8, 2.2), (8, 1.2, 1, 1.2, 1, 1.2))
_MARKERS = "osD^vPX<>p*hd"
CURVES_PER_PANEL = len(_DASHES)


@dataclass(frozen=True)
class Style:
    colour: str
    dashes: tuple[float, ...]
    marker: str
    marks_curves: bool = False
    """Where dashes repeat, and so two in one panel may be alike."""


def styles_of(labels: Iterable[str]) -> dict[str, Style]:
    """By first appearance, so that a further benchmark changes no earlier figure."""
    labels = dict.fromkeys(labels)
    return {
        label: Style(
            _COLOURS[position % len(_COLOURS)],
            _DASHES[position % len(_DASHES)],
            _MARKERS[position % len(_MARKERS)],
            len(labels) > len(_DASHES),
        )
        for position, label in enumerate(labels)
    }
