"""A shifted set's metrics. There can be too many such sets to keep each input's scores."""

import numpy as np

from uqbench.statistics.intervals import Sampling
from uqbench.statistics.table import Columns, of_sets

SHIFT_FIELDS = ["metric", "value", "error", "units"]
"""`error` is the standard error over test sets of `units` independent draws."""


def summarised(columns: Columns, groups: np.ndarray) -> list[tuple[str, float, float, int]]:
    """A row of `SHIFT_FIELDS` for each metric. `groups` numbers each input's group."""
    sampling, rows = Sampling([np.arange(len(groups))], groups), []
    for metric in of_sets(ood=False):
        arguments = metric.arguments({"id": columns})
        if arguments and not np.isnan(value := float(metric.value(*arguments))):
            error = np.inf
            if np.isfinite(value):
                influence = metric.influence(*arguments)[0]
                error = float(np.linalg.norm(sampling.deviations(influence)))
            rows.append((metric.name, value, error, sampling.units))
    return rows
