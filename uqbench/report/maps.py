"""Uncertainty over the plane, for two-dimensional data."""

import numpy as np
import seaborn as sns

from uqbench.metrics import placements, threshold95
from uqbench.report.captions import MAP_SEEDS
from uqbench.report.sheet import Cell, Sheet
from uqbench.report.styles import Style
from uqbench.report.text import shortened
from uqbench.report.view import View

_SHARES = (0.5, 0.8, 0.95, 0.99, 1.0)
"""The colour changes where a point is more uncertain than this share of the ID test inputs."""
_MOST_POINTS = 300


def uncertainty(view: View, styles: dict[str, Style]) -> Sheet | None:
    """Confidence would not do: it has another range in each method, and some never rank by it."""
    table, scores = view.run.rows("maps", view.name), view.scores
    grids = table.groupby(["method", "seed"], observed=True).indices
    seeds = {
        label: [seed for seed in view.seeds[label] if (label, seed) in grids][:MAP_SEEDS]
        for label in view.methods
    }
    jobs = [(label, seed) for label in seeds for seed in seeds[label]]
    if not jobs:
        return None
    most = max(map(len, seeds.values()))
    columns = MAP_SEEDS if most == MAP_SEEDS else 4
    if most > 1 and len(jobs) == most * len(seeds) and 1 < len(seeds) <= 4:
        columns = len(seeds)  # a row for each seed, which suits a page better
        jobs = [(label, own[row]) for row in range(most) for label, own in seeds.items()]
    cell = Cell(2.6, 2.75, left=0.12, right=0.12, top=0.3, bottom=0.28, columns=columns)
    sheet = Sheet(len(jobs), cell, footer=0.62)
    shades = sns.color_palette("cividis", as_cmap=True)([1.0, 0.86, 0.7, 0.42, 0.24, 0.0])
    points = view.run.rows("points", view.name)
    points = points.iloc[np.random.default_rng(0).permutation(len(points))[:_MOST_POINTS]]
    for label, seed in jobs:
        grid = table.iloc[grids[label, seed]].pivot(index="y", columns="x", values="uncertainty")
        method = scores.methods[label]
        inside = np.sort(method.uncertainty[method.seeds.index(seed), scores.inside])
        threshold = threshold95(inside)
        accepted = f"accepts {(grid.to_numpy() <= threshold).mean():.0%} of the map"
        title = f"{shortened(label, 20)}, seed {seed}" if most > 1 else label
        axes = sheet.panel(title, accepted, about=f"Uncertainty map: {accepted}.")
        # Ranks keep the order, and interpolate well where scores span many powers of ten.
        pooled = np.sort(np.concatenate([grid.to_numpy().ravel(), inside]))
        field = placements(grid.to_numpy(), pooled)
        levels = placements(np.quantile(inside, _SHARES, method="inverted_cdf"), pooled)
        levels = levels + 1e-9 * np.arange(1, len(levels) + 1)  # distinct even if scores tie
        axes.contourf(grid.columns, grid.index, field, [-1, *levels, 2], colors=shades)
        if field.min() < (edge := levels[_SHARES.index(0.95)]) < field.max():
            axes.contour(grid.columns, grid.index, field, [edge], colors="white", linewidths=0.7)
        for number, (_, own) in enumerate(points.groupby("label")):
            colour = ("#1a1a1a", "#cc3311", "#0072b2", "#009e73", "#aa4499")[number % 5]
            axes.plot(own["x"], own["y"], "o", color=colour, ms=1.1, mew=0)
        axes.set(xticks=[], yticks=[])
        axes.set(xlim=grid.columns[[0, -1]], ylim=grid.index[[0, -1]])
        sns.despine(ax=axes, left=True, bottom=True)
    key = sheet.footer("Colour scale, from certain (bright) to uncertain (dark).", 3.6)
    key.bar(np.arange(len(shades)), 1, 1, align="edge", color=shades, linewidth=0)
    key.set_xticks(range(len(_SHARES) + 1), [f"{share:.0%}" for share in (0, *_SHARES)])
    key.set(xlim=(0, len(shades)), ylim=(0, 1), yticks=[])
    key.set_xlabel("More uncertain than this share of ID test inputs")
    key.grid(False)
    return sheet
