"""Figures with one marker per method: AUROC with its seeds, and quality against cost."""

from uqbench.report.sheet import GREY, PanelSize, Sheet, logarithmic
from uqbench.report.styles import Style
from uqbench.report.text import shortened
from uqbench.report.view import PREDICT_SECONDS, TRAIN_SECONDS, Measure, View
from uqbench.statistics.table import MEAN

_CHARACTER = 0.066
"""The width of one in a tick's label, in inches."""


def auroc(view: View, styles: dict[str, Style]) -> Sheet | None:
    if not view.ood:
        return None
    names = [shortened(label, 20) + "*" * (label in view.unranked) for label in view.ordered]
    left = 0.25 + _CHARACTER * max(map(len, names))
    panels = {Measure("auroc", name): view.ood_title(name) for name in view.ood}
    panels |= {Measure(MEAN + "auroc", group): f"Mean of {group} sets" for group in view.averages}
    sheet = Sheet(len(panels), PanelSize(height=0.95 + 0.22 * len(names), left=left))
    for measure, title in panels.items():
        caption = "AUROC (*not ranked)" if view.unranked.keys() & view.methods else "AUROC"
        axes = sheet.panel(title, caption)
        for row, label in enumerate(view.ordered):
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
    quality, panels = "Mean " * measure.is_mean + measure.title, {}
    for title, seconds in (
        ("Fitting" if view.given else "Training", TRAIN_SECONDS),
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
    sheet = Sheet(
        len(panels), PanelSize(left=0.66, legend_rows=-(-max(map(len, panels.values())) // 2))
    )
    for title, times in panels.items():
        axes = sheet.panel(title, "Seconds", quality)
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
