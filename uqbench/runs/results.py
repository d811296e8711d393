"""From one job's per-input outputs to its rows of `results.csv`."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from uqbench.questions import METRICS, QUESTIONS
from uqbench.questions.question import of_sets
from uqbench.statistics.metric import LABELLED, PARTS, Columns, Role

LOSS_COLUMNS = [*LABELLED, *(name for question in QUESTIONS for name in question.columns)]
NO_PREDICTION = -1
"""The `prediction` of imported scores that came without one."""


def job_results(
    samples: pd.DataFrame, losses: pd.DataFrame, names: Collection[str] = METRICS
) -> list[tuple[str, str, float]]:
    """The named metrics, as (ood, metric, value). `ood` is "" where none is needed.

    A metric is left out if the job has nothing to compute it from.
    """
    is_ood = samples["is_ood"].to_numpy(bool)
    inside = id_columns(samples[~is_ood], losses)
    cases: dict[str, dict[Role, Columns]] = {"": {"id": inside}}
    for name, scores in samples[is_ood].groupby("dataset", observed=True, sort=False):
        cases[str(name)] = {"id": inside, "ood": _known(scores, ["uncertainty", *PARTS])}
    return [
        (ood, metric.name, value)
        for ood, sets in cases.items()
        for metric in of_sets(ood="ood" in sets)
        if metric.name in names
        and (arguments := metric.arguments(sets))
        and not np.isnan(value := float(metric.value(*arguments)))
    ]


def id_columns(samples: pd.DataFrame, losses: pd.DataFrame) -> dict[str, np.ndarray]:
    """What one job says of the ID test inputs."""
    columns = _known(samples, ["uncertainty", *PARTS])
    if (samples["prediction"] != NO_PREDICTION).any():
        columns["correct"] = (samples["prediction"] == samples["label"]).to_numpy()
        columns["label"] = samples["label"].to_numpy()
        if len(losses):
            columns |= _known(losses.set_index("index").loc[samples["index"]], LOSS_COLUMNS)
    return columns


def _known(table: pd.DataFrame, names: Collection[str]) -> dict[str, np.ndarray]:
    """A column that is NaN throughout is left out, unless every job must have it."""
    return {
        name: table[name].to_numpy(float)
        for name in names
        if name == "uncertainty" or (name in table and table[name].notna().any())
    }
