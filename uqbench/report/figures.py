"""Which figures a benchmark has, what each shows, and the style that they share."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from uqbench.report import curves, distributions, maps, overview
from uqbench.report.shift import shift_figure
from uqbench.report.styles import Style
from uqbench.report.view import View

_GREY = " Any pale grey curves are the methods of the other panels."

FIGURES = {
    "maps": (
        maps.uncertainty,
        "Uncertainty maps",
        "Bright is certain and dark is uncertain. So that methods compare, each is measured "
        "against its own ID test inputs: the white line is the threshold that keeps 95% of them. "
        "A good map is bright only near the training points. Under it are the shares of the first "
        "OoD set that are held with confidence, and that this threshold accepts (FPR95, with ID as "
        f"positive). Up to {maps.MAP_SEEDS} seeds are shown.",
    ),
    "features": (
        maps.features,
        "Features",
        "Where the network puts ID test inputs (dots, by class) and those of the first OoD set "
        "(crosses), along two principal components. The distance is the median from an OoD "
        "feature to the nearest ID one, in all dimensions, where the ID features' spread is 1. "
        "At 0 they have collapsed onto the ID features. An ensemble shows its first member.",
    ),
    "auroc": (
        overview.auroc,
        "AUROC",
        "The large marker is the mean, the bar its 95% interval, and each small tick one seed.",
    ),
    "rejection": (
        curves.rejection,
        "Rejection curves",
        "ID and OoD test inputs are pooled, and every OoD input counts as wrong. A curve is the "
        "accuracy of what is left after the most uncertain share is rejected. Its band spans the "
        "seeds, widened by the test sets' 95% sampling error." + _GREY,
    ),
    "shift": (
        shift_figure,
        "Under shift",
        "Means over seeds and kinds of corruption, with any given sets as single markers. Methods "
        "that share a classifier's probabilities share a curve. The level line is the coverage "
        "that prediction sets promise on clean data.",
    ),
    "risk": (
        curves.risk,
        "Risk-coverage curves",
        "The error rate of the most certain ID test inputs, against their share. Lower is better, "
        "and the area under a curve is its AURC." + _GREY,
    ),
    "roc": (
        curves.roc,
        "ROC curves",
        "Means over seeds. FPR95 with ID as positive is where a curve crosses the level line, at "
        "95% of ID inputs accepted. With OoD as positive, as in OpenOOD, it is the curve's "
        "distance from the top at the upright line, where 5% of OoD inputs are accepted." + _GREY,
    ),
    "histograms": (
        distributions.histograms,
        "Uncertainty scores",
        "Each method's first seed, with ID in grey. Inputs left of the dashed line are accepted "
        "at the threshold that keeps 95% of ID inputs. The outer bars include the extremes.",
    ),
    "reliability": (
        distributions.reliability,
        "Reliability diagrams",
        "Accuracy against the probability of the predicted class, in 15 bins, with seeds pooled. "
        "Points under the diagonal are overconfident. Grey bars give each bin's share of the "
        "inputs, and bins with under 10 inputs have no point.",
    ),
    "cost": (
        overview.cost,
        "Quality against cost",
        "Up and to the left is better. Bars are 95% intervals.",
    ),
    "training": (
        curves.training,
        "Training curves",
        "Means over seeds and members, with their range. Methods that share a network share a "
        "curve, and (+n) counts the others. Losses of different kinds do not compare.",
    ),
}
"""By kind: the function that draws it, its title and its caption."""

_THEME = {
    "font.family": "DejaVu Sans",  # comes with Matplotlib, so figures look the same everywhere
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "axes.labelsize": 8,
    "axes.edgecolor": "#aab1b9",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "grid.color": "#e9ecef",
    "grid.linewidth": 0.6,
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "xtick.major.pad": 0,
    "ytick.major.pad": 0,
    "lines.linewidth": 1.5,
    "legend.fontsize": 7.5,
    "legend.frameon": False,
    "legend.handlelength": 2.8,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.0,
    "legend.borderaxespad": 0,
    "text.parse_math": False,  # a label with dollar signs is no formula
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}


def draw(view: View, styles: dict[str, Style]) -> Iterator[tuple[str, bytes]]:
    """The end of each file's name, and its content. Figures with nothing to show are left out."""
    for kind, (figure, _, _) in FIGURES.items() if view.methods else ():
        files = {f"{kind}.png": io.BytesIO(), f"{kind}.pdf": io.BytesIO()}
        with themed():
            if not (sheet := figure(view, styles)):
                continue
            _save_png(sheet.figure, files[f"{kind}.png"])
            sheet.figure.savefig(
                files[f"{kind}.pdf"], format="pdf", metadata={"CreationDate": None}
            )
        yield from ((name, file.getvalue()) for name, file in files.items())


def _save_png(figure: Figure, file: io.BytesIO) -> None:
    """With a palette, at a third of the size."""
    (canvas := FigureCanvasAgg(figure)).draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    image = image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    image.save(file, "png", dpi=(figure.dpi, figure.dpi))


@contextmanager
def themed() -> Iterator[None]:
    import seaborn as sns  # takes seconds, which a report that is up to date need not spend

    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        matplotlib.rcdefaults()
        sns.set_style("whitegrid")
        matplotlib.rcParams.update(_THEME)  # type: ignore[arg-type]
        yield
