"""One benchmark's per-input outputs as arrays, and who may be ranked on them."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from uqbench.messages.errors import BadInput
from uqbench.runs.record import BenchmarkRecord, RunRecord
from uqbench.runs.results import id_columns
from uqbench.statistics.metric import PARTS


@dataclass(frozen=True)
class MethodScores:
    seeds: list[int]
    uncertainty: np.ndarray
    """(seeds, inputs)"""
    inside: dict[str, np.ndarray]
    """(seeds, ID inputs) The other columns that every seed has, such as "correct"."""
    parts: dict[str, np.ndarray] = field(default_factory=dict)
    """(seeds, inputs) The aleatoric and the epistemic uncertainty, if every seed has them."""


@dataclass(frozen=True)
class Scores:
    inputs: pd.DataFrame
    inside: np.ndarray
    """The positions of the ID inputs."""
    outside: dict[str, np.ndarray]
    """The positions of each OoD set's inputs."""
    methods: dict[str, MethodScores]


def scores_of(
    record: BenchmarkRecord, inputs: pd.DataFrame, samples: pd.DataFrame, losses: pd.DataFrame
) -> Scores:
    is_ood = inputs["is_ood"].to_numpy(bool)
    inside = np.flatnonzero(~is_ood)
    outside = {
        name: positions
        for name in record.ood
        if len(positions := np.flatnonzero(is_ood & (inputs["dataset"] == name).to_numpy(bool)))
    }
    jobs, scored = (x.groupby(["method", "seed"], observed=True).indices for x in (samples, losses))
    for (label, seed), rows in jobs.items():
        if not np.array_equal(samples["index"].to_numpy()[rows], inputs["index"]):
            raise BadInput(
                f"The scores of {label!r}, seed {seed}, do not match the inputs of "
                f"{samples['benchmark'].iloc[0]!r}."
            )
    methods = {}
    for label in record.methods:
        if seeds := sorted(int(seed) for method, seed in jobs if method == label):
            rows = np.stack([jobs[label, seed] for seed in seeds])
            by_seed = [
                id_columns(samples.iloc[own[inside]], losses.iloc[scored.get((label, seed), [])])
                for seed, own in zip(seeds, rows, strict=True)
            ]
            shared = set.intersection(*map(set, by_seed)) - {"uncertainty", *PARTS}
            columns = {name: np.stack([each[name] for each in by_seed]) for name in shared}
            parts = {
                x: samples[x].to_numpy(float)[rows]
                for x in PARTS
                if all(x in own for own in by_seed)
            }
            uncertainty = samples["uncertainty"].to_numpy()[rows]
            methods[label] = MethodScores(seeds, uncertainty, columns, parts)
    return Scores(inputs, inside, outside, methods)


def unranked(record: RunRecord, benchmark: str) -> dict[str, str]:
    """Methods with a seed that failed or stayed at chance, and which of the two it was.

    Ranking the seeds that are left would flatter a method that sometimes breaks.
    """
    return {
        problem.method: problem.kind
        for problem in record.problems
        if problem.benchmark == benchmark
        and problem.method
        and problem.kind in ("chance", "failed")
    }
