"""A run in memory: its record and its tables."""

from dataclasses import dataclass

import pandas as pd

from uqbench.runs.record import RunRecord

_JOB = ["benchmark", "method", "seed"]

COLUMNS = {
    # `ood` is "" for a metric that needs no OoD set.
    "results": [*_JOB, "ood", "metric", "value"],
    # Every test input, in the order of `inputs`. `label` is -1 for OoD inputs.
    "samples": [
        *_JOB, "dataset", "is_ood", "index", "id", "label", "prediction", "confidence",
        "uncertainty",
    ],
    # Every test input once. `group` is "" where the data has none.
    "inputs": ["benchmark", "dataset", "is_ood", "index", "id", "label", "group"],
    # ID test inputs. `probability` is that of the predicted class, which `ece` uses.
    "losses": [*_JOB, "index", "probability", "nll", "brier"],
    # `quantity` is "loss", "validation_accuracy", or whatever the model monitors.
    "curves": [*_JOB, "member", "epoch", "quantity", "value"],
    # Two-dimensional data only: scores on a regular grid, and training points to draw over them.
    "maps": [*_JOB, "x", "y", "confidence", "uncertainty"],
    "points": ["benchmark", "x", "y", "label"],
    # Small PNGs of each job's most trusted OoD inputs (per set) and least trusted ID inputs.
    "thumbnails": ["benchmark", "dataset", "index", "png"],
    # One row per candidate. `options` is JSON; `value` is the criterion, NaN if it failed.
    "tuning": [*_JOB, "options", "value", "chosen"],
}  # fmt: skip
THUMBNAILS_PER_SET = 8


@dataclass
class Run:
    """All that a report shows. Each table has the `COLUMNS` of its name, and may have no rows."""

    record: RunRecord
    results: pd.DataFrame
    samples: pd.DataFrame
    inputs: pd.DataFrame
    losses: pd.DataFrame
    curves: pd.DataFrame
    maps: pd.DataFrame
    points: pd.DataFrame
    thumbnails: pd.DataFrame
    tuning: pd.DataFrame
