"""Figures with one marker per method: AUROC with its seeds, and quality against cost."""

from uqbench.report.sheet import GREY, Cell, Sheet, logarithmic
from uqbench.report.styles import Style
from uqbench.report.text import listed, shortened
from uqbench.report.view import PREDICT_SECONDS, TRAIN_SECONDS, Measure, View

_QUALITY = {"accuracy": "Accuracy", "auroc": "AUROC", "mean_auroc": "Mean AUROC"}


def auroc(view: View, styles: dict[str, Style]) -> Sheet | None:
    if not view.ood:
        return None
    names = [shortened(label, 20) + "*" * (label in view.unranked) for label in view.methods]
    left = 0.25 + 0.066 * max(map(len, names))
    sheet = Sheet(len(view.ood), Cell(height=0.95 + 0.22 * len(names), left=left))
    for name in view.ood:
        measure = Measure("auroc", name)
        caption = "AUROC (*not ranked)" if view.unranked.keys() & view.methods else "AUROC"
        axes = sheet.panel(view.ood_title(name), caption, about="AUROC of each method.")
        for row, label in enumerate(view.methods):
            estimate, style = view.estimate(label, measure), styles[label]
            axes.plot(
                [estimate.low, estimate.high], [row, row], color=style.colour, lw=2, alpha=0.6
            )
            axes.plot(estimate.mean, row, marker=style.marker, color=style.colour, ms=5.5)
            if len(seeds := list(view.values(label, measure).values())) > 1:
                axes.plot(seeds, [row + 0.3] * len(seeds), "|", color="black", ms=3.5, mew=0.7)
        if axes.get_xlim()[0] < 0.5 < axes.get_xlim()[1]:
            axes.axvline(0.5, color=GREY, linewidth=0.6)
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(len(names) - 0.4, -0.6)
        axes.locator_params(axis="x", nbins=4)
    return sheet


def cost(view: View, styles: dict[str, Style]) -> Sheet | None:
    measure = view.headline
    panels = {}
    for title, seconds in (
        ("Training", TRAIN_SECONDS),
        ("Scoring the ID test set", PREDICT_SECONDS),
    ):
        times = {
            label: time
            for label in view.methods
            if label in view.ranking(measure) and (time := view.mean(label, seconds))
        }
        if times:
            panels[title] = times
    if not panels:
        return None
    sheet = Sheet(len(panels), Cell(left=0.66, legend_rows=-(-max(map(len, panels.values())) // 2)))
    for title, times in panels.items():
        axes = sheet.panel(title, "Seconds", _QUALITY[measure.metric], listed(list(times), 20))
        entries = []
        for label, time in times.items():
            estimate, style = view.estimate(label, measure), styles[label]
            axes.plot(
                [time, time], [estimate.low, estimate.high], color=style.colour, lw=1, zorder=2
            )
            height = 3 + estimate.mean  # where markers overlap, the better method shows
            look = {"color": style.colour, "ms": 7, "mec": "white", "mew": 0.5, "zorder": height}
            entries.append((axes.plot(time, estimate.mean, style.marker, **look)[0], label))
        low, high = min(times.values()) / 1.3, max(times.values()) * 1.3
        logarithmic(axes, "x", low, high)
        axes.set_xlim(low, high)
        sheet.legend(axes, entries)
    return sheet
