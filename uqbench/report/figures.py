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

from uqbench.questions import QUESTIONS
from uqbench.questions.question import Chart
from uqbench.report import overview
from uqbench.report.view import View

CHARTS = {kind: chart for question in QUESTIONS for kind, chart in question.charts.items()} | {
    "cost": Chart(
        overview.cost,
        "Quality against cost",
        "Up and to the left is better. Bars are 95% intervals.",
        prominent=True,
    ),
    "training": Chart(
        overview.training,
        "Training curves",
        "Means over seeds and members, with their range. Methods that share a network share a "
        "curve, and (+n) counts the others. Losses of different kinds do not compare.",
    ),
}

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


def charts_of(view: View) -> dict[str, Chart]:
    """Those that may have something to show."""
    if view.methods:
        return CHARTS
    return {kind: chart for each in view.questions for kind, chart in each.charts.items()}


def draw(view: View) -> Iterator[tuple[str, bytes]]:
    """The end of each file's name, and its content. Figures with nothing to show are left out."""
    for kind, chart in charts_of(view).items():
        files = {f"{kind}.png": io.BytesIO(), f"{kind}.pdf": io.BytesIO()}
        with themed():
            if not (sheet := chart.draw(view)):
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
