"""Numbers the classifiers that several runs were given, so that each has one seed in them all."""

from collections.abc import Mapping
from itertools import chain, count, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uqbench.runs.record import UNHASHED, Problem, ScoreRecord
from uqbench.runs.run import COLUMNS, Run
from uqbench.store.files import digest


class _Given(NamedTuple):
    """A classifier, and the run and seed under which its scores are."""

    hash: str
    run: Run
    seed: int


def with_common_seeds(runs: Mapping[Path, Run]) -> dict[Path, Run]:
    """Copies in which a classifier keeps its first seed, or if that is taken gets a free one."""
    copies = {x: Run(run.record.model_copy(deep=True), **run.tables) for x, run in runs.items()}
    records = [run.record for run in runs.values()]
    for name in {name for x in records for name, each in x.benchmarks.items() if each.classifiers}:
        known: dict[int, _Given] = {}
        for folder, run in runs.items():
            if (benchmark := copies[folder].record.benchmarks.get(name)) is None:
                continue
            if not benchmark.classifiers:
                for method in benchmark.methods.values():
                    method.trained_here = True
                continue
            seeds = _seeds(run, name, known)
            _renumber(copies[folder], name, seeds)
            benchmark.classifiers = {seed: known[seed].hash for seed in seeds.values()}
    return copies


def _seeds(run: Run, name: str, known: dict[int, _Given]) -> dict[int, int]:
    """The merged seed for each of the run's own. Adds its new classifiers to `known`."""
    benchmark, results = run.record.benchmarks[name], run.rows("results", name)
    # Imported scores can have more seeds than the run that they are like.
    hashes = {
        int(seed): UNHASHED + digest(rows["value"].tolist())
        for seed, rows in results[results["method"].isin(benchmark.given)].groupby("seed")
    } | benchmark.classifiers
    seeds: dict[int, int] = {}
    for seed in sorted(hashes):
        own = _Given(hashes[seed], run, seed)
        same = (x for x in known if x not in seeds.values() and _same(known[x], own, name))
        free = (x for x in count(seed) if x not in known and (x == seed or x not in hashes))
        seeds[seed] = next(chain(same, free))
        known.setdefault(seeds[seed], own)
    return seeds


def _same(one: _Given, other: _Given, name: str) -> bool:
    """By their hashes, or if one has none by their scores, allowing for another machine."""
    if one.hash == other.hash or not any(x.hash.startswith(UNHASHED) for x in (one, other)):
        return one.hash == other.hash
    ours, theirs = _scores(one, name), _scores(other, name)
    if common := ours.keys() & theirs.keys():
        return all(_close(ours[label], theirs[label], equal_nan=True) for label in common)
    # A post-hoc method has its classifier's confidence.
    return any(_close(a[0], b[0]) for a, b in product(ours.values(), theirs.values()))


def _scores(given: _Given, name: str) -> dict[str, np.ndarray]:
    """By label, (2, inputs) confidence and uncertainty. Sorted, as sets may come in any order."""
    rows, labels = given.run.rows("samples", name), given.run.record.benchmarks[name].given
    rows = rows[(rows["seed"] == given.seed) & rows["method"].isin(labels)]
    return {
        label: np.sort(own[["confidence", "uncertainty"]].to_numpy(float).T)
        for label, own in rows.groupby("method", observed=True)
    }


def _close(one: np.ndarray, other: np.ndarray, equal_nan: bool = False) -> bool:
    return one.shape == other.shape and np.allclose(one, other, 1e-3, 1e-5, equal_nan)


def _renumber(run: Run, name: str, seeds: dict[int, int]) -> None:
    if all(old == new for old, new in seeds.items()):
        return
    labels = run.record.benchmarks[name].given
    for table in (table for table, columns in COLUMNS.items() if "seed" in columns):
        rows = getattr(run, table)
        moved = (rows["benchmark"] == name) & rows["method"].isin(labels)
        if moved.any():
            numbers = rows["seed"].where(~moved, rows["seed"].replace(seeds))
            setattr(run, table, rows.assign(seed=numbers))
    entries: list[ScoreRecord | Problem] = [*run.record.scores, *run.record.problems]
    for each in entries:
        if each.benchmark == name and each.method in (None, *labels) and each.seed in seeds:
            each.seed = seeds[each.seed]
