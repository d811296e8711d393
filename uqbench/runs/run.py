"""A run in memory: its record and its tables."""

from dataclasses import dataclass, field

import pandas as pd

from uqbench.runs.analysis import (
    COMPARISON_COLUMNS,
    INTERVAL_COLUMNS,
    STATISTICS,
    Statistics,
    analyse,
)
from uqbench.runs.record import RunRecord
from uqbench.runs.scores import Scores, scores_of, unranked
from uqbench.statistics.shift import SHIFT_FIELDS
from uqbench.statistics.table import LOSSES, MEAN, PARTS

JOB = ["benchmark", "method", "seed"]

COLUMNS = {
    # `ood` is "" for a metric that needs no OoD set.
    "results": [*JOB, "ood", "metric", "value"],
    # Every test input, in the order of `inputs`. `label` is -1 for OoD inputs.
    "samples": [
        *JOB, "dataset", "is_ood", "index", "id", "label", "prediction", "confidence",
        "uncertainty", *PARTS,
    ],
    # Every test input once. `group` is "" where the data has none.
    "inputs": ["benchmark", "dataset", "is_ood", "index", "id", "label", "group"],
    # ID test inputs. Here and above, what a job does not have is NaN.
    "losses": [*JOB, "index", *LOSSES],
    # Each shifted set's metrics. `severity` is NaN for a set that has none.
    "shift": [*JOB, "dataset", "severity", *SHIFT_FIELDS],
    # ID inputs that the method was not fitted on, which set thresholds. `index` counts through the
    # validation split, and with cross-fitting on through the training split.
    "validation": [*JOB, "index", "label", "prediction", "uncertainty"],
    # `quantity` is "loss", "validation_accuracy", or whatever the model monitors.
    "curves": [*JOB, "member", "epoch", "quantity", "value"],
    # Two-dimensional data only: scores on a regular grid, and training points to draw over them.
    "maps": [*JOB, "x", "y", "confidence", "uncertainty"],
    "points": ["benchmark", "x", "y", "label"],
    # With `plot_features`: a plane view of some test inputs' features, and how far each is from ID.
    "features": [*JOB, "is_ood", "label", "x", "y", "distance"],
    # Small PNGs of each job's most trusted OoD inputs (per set) and least trusted ID inputs.
    "thumbnails": ["benchmark", "dataset", "index", "png"],
    # One row per candidate. `options` is JSON; `value` is the criterion, NaN if it failed.
    "tuning": [*JOB, "options", "value", "chosen"],
}  # fmt: skip
THUMBNAILS_PER_SET = 8
# Text that repeats over millions of rows.
CATEGORICAL = {
    "samples": ["benchmark", "method", "dataset", "id"],
    "losses": ["benchmark", "method"],
    "validation": ["benchmark", "method"],
    "maps": ["benchmark", "method"],
    "features": ["benchmark", "method"],
}


@dataclass
class Run:
    """All that a report shows. Each table has the `COLUMNS` of its name, and may have no rows."""

    record: RunRecord
    results: pd.DataFrame
    samples: pd.DataFrame
    inputs: pd.DataFrame
    losses: pd.DataFrame
    validation: pd.DataFrame
    curves: pd.DataFrame
    maps: pd.DataFrame
    points: pd.DataFrame
    features: pd.DataFrame
    thumbnails: pd.DataFrame
    tuning: pd.DataFrame
    shift: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=COLUMNS["shift"]))
    statistics: dict[str, Statistics] = field(default_factory=dict, init=False, repr=False)
    """By benchmark, as far as they have been loaded or computed."""

    def scores_of(self, benchmark: str) -> Scores:
        tables = (self.rows(table, benchmark) for table in ("inputs", "samples", "losses"))
        return scores_of(self.record.benchmarks[benchmark], *tables)

    def statistics_of(self, benchmark: str) -> Statistics:
        if benchmark not in self.statistics:
            record, left_out = self.record.benchmarks[benchmark], unranked(self.record, benchmark)
            found = analyse(
                benchmark,
                record,
                self.scores_of(benchmark),
                left_out,
                self.rows("shift", benchmark),
            )
            self.statistics[benchmark] = found
        return self.statistics[benchmark]

    @property
    def intervals(self) -> pd.DataFrame:
        """The rows of `intervals.csv`."""
        return self._without_means("estimates", INTERVAL_COLUMNS)

    @property
    def comparisons(self) -> pd.DataFrame:
        """The rows of `comparisons.csv`."""
        return self._without_means("differences", COMPARISON_COLUMNS)

    @property
    def leaders(self) -> pd.DataFrame:
        """The rows of `leaders.csv`."""
        parts = [self.statistics_of(name).leaders for name in self.record.benchmarks]
        return stacked(parts, STATISTICS["leaders"])

    def _without_means(self, table: str, columns: list[str]) -> pd.DataFrame:
        parts = [getattr(self.statistics_of(name), table) for name in self.record.benchmarks]
        whole = stacked(parts, columns)
        return whole[~whole["metric"].str.startswith(MEAN).astype(bool)].reset_index(drop=True)

    def rows(self, table: str, benchmark: str) -> pd.DataFrame:
        """One benchmark's part of a table."""
        whole = getattr(self, table)
        chosen = (whole["benchmark"] == benchmark).to_numpy(bool).nonzero()[0]
        if len(chosen) and chosen[-1] - chosen[0] == len(chosen) - 1:
            return whole.iloc[chosen[0] : chosen[-1] + 1]  # a slice copies nothing
        return whole.iloc[chosen]


def stacked(parts: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    """The parts as one table. Categorical columns stay so, and empty parts change no type."""
    parts = [part.reindex(columns=columns) for part in parts if len(part)]
    if not parts:
        return pd.DataFrame(columns=columns)
    joined = {}
    for name in columns:
        pieces = [part[name] for part in parts]
        if any(isinstance(piece.dtype, pd.CategoricalDtype) for piece in pieces):
            joined[name] = pd.api.types.union_categoricals(
                [piece.astype("category").cat.rename_categories(str) for piece in pieces]
            )
        else:
            joined[name] = pd.concat(pieces, ignore_index=True)
    return pd.DataFrame(joined, copy=False)
