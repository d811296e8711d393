"""One benchmark's per-input outputs as arrays, and who may be ranked on them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from uqbench.errors import BadInput
from uqbench.runs.record import RunRecord
from uqbench.runs.results import NO_PREDICTION
from uqbench.runs.run import Run


@dataclass(frozen=True)
class MethodScores:
    seeds: list[int]
    uncertainty: np.ndarray
    """(seeds, inputs)"""
    correct: np.ndarray | None
    """(seeds, ID inputs), or None if the method came without predictions."""


@dataclass(frozen=True)
class Scores:
    inputs: pd.DataFrame
    inside: np.ndarray
    """The positions of the ID inputs."""
    outside: dict[str, np.ndarray]
    """The positions of each OoD set's inputs."""
    methods: dict[str, MethodScores]


def scores_of(run: Run, benchmark: str) -> Scores:
    record = run.record.benchmarks[benchmark]
    inputs, samples = run.rows("inputs", benchmark), run.rows("samples", benchmark)
    is_ood = inputs["is_ood"].to_numpy(bool)
    inside = np.flatnonzero(~is_ood)
    outside = {
        name: positions
        for name in record.ood
        if len(positions := np.flatnonzero(is_ood & (inputs["dataset"] == name).to_numpy(bool)))
    }
    labels, index = inputs["label"].to_numpy()[inside], inputs["index"].to_numpy()
    jobs = samples.groupby(["method", "seed"], observed=True).indices
    for (label, seed), rows in jobs.items():
        if not np.array_equal(samples["index"].to_numpy()[rows], index):
            raise BadInput(
                f"The scores of {label!r}, seed {seed}, do not match the inputs of {benchmark!r}."
            )
    methods = {}
    for label in record.methods:
        if seeds := sorted(int(seed) for method, seed in jobs if method == label):
            rows = np.stack([jobs[label, seed] for seed in seeds])
            predictions = samples["prediction"].to_numpy()[rows[:, inside]]
            predicted = (predictions != NO_PREDICTION).any(axis=1).all()
            correct = predictions == labels if predicted else None
            methods[label] = MethodScores(seeds, samples["uncertainty"].to_numpy()[rows], correct)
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
