"""Applies the statistics to every AUROC, FPR95 and accuracy of a benchmark."""

from collections.abc import Callable, Iterator
from dataclasses import astuple

import numpy as np
import pandas as pd

from uqbench import influence
from uqbench.runs.record import BenchmarkRecord
from uqbench.runs.run import COMPARISON_COLUMNS, INTERVAL_COLUMNS, MEAN_AUROC, Run, Statistics
from uqbench.runs.scores import MethodScores, Scores, scores_of, unranked
from uqbench.statistics import Measurement, Sampling, compare, interval

ESTIMATE_COLUMNS = [*INTERVAL_COLUMNS, "seeds"]
DIFFERENCE_COLUMNS = [*COMPARISON_COLUMNS, "seeds_needed"]


def analyse(run: Run, benchmark: str) -> Statistics:
    record = run.record.benchmarks[benchmark]
    scores = scores_of(run, benchmark)
    left_out = unranked(run.record, benchmark)
    groups = _group_numbers(scores.inputs["group"])
    estimates, differences = [], []
    for ood, metric, sets, measurements in measured_columns(scores, record):
        if not measurements:
            continue
        sampling = Sampling([scores.inside, *(scores.outside[name] for name in sets)], groups)
        for label, each in measurements.items():
            bounds = interval(each, sampling)
            estimates.append((benchmark, label, ood, metric, each.mean, *bounds, len(each.values)))
        if not any(record.ood[name].tuned_on for name in sets):
            ranked = {label: each for label, each in measurements.items() if label not in left_out}
            for pair, found in compare(ranked, sampling).items():
                differences.append((benchmark, ood, metric, *pair, *astuple(found)))
    return Statistics(
        pd.DataFrame(estimates, columns=ESTIMATE_COLUMNS),
        pd.DataFrame(differences, columns=DIFFERENCE_COLUMNS),
    )


def averaged_sets(record: BenchmarkRecord) -> dict[str, list[str]]:
    """The OoD sets behind each mean AUROC. A mean of one set, or a repeated one, is left out."""
    fair = [name for name, ood in record.ood.items() if not ood.tuned_on]
    means = {
        distance: sets
        for distance in ("near", "far")
        if (sets := [name for name in fair if record.ood[name].distance == distance]) != fair
    }
    return {name: sets for name, sets in (means | {"all": fair}).items() if len(sets) > 1}


def measured_columns(
    scores: Scores, record: BenchmarkRecord
) -> Iterator[tuple[str, str, list[str], dict[str, Measurement]]]:
    """Each column's `ood` and `metric`, the OoD sets that it rests on, and its measurements."""
    accuracies = {}
    for label, method in scores.methods.items():
        if method.correct is not None:
            effect = np.zeros(len(scores.inputs))
            effect[scores.inside] = method.correct.mean(axis=0)
            values = dict(zip(method.seeds, method.correct.mean(axis=1), strict=True))
            accuracies[label] = Measurement(values, effect)
    yield "", "accuracy", [], accuracies

    aurocs = {}
    for name, outside in scores.outside.items():
        for metric in (influence.auroc, influence.fpr95):
            measured = {
                label: _detection(metric, method, scores.inside, outside)
                for label, method in scores.methods.items()
            }
            if metric is influence.auroc:
                aurocs[name] = measured
            yield name, metric.__name__, [name], measured

    for name, sets in averaged_sets(record).items():
        if aurocs.keys() >= set(sets):
            means = {label: _mean([aurocs[ood][label] for ood in sets]) for label in scores.methods}
            yield name, MEAN_AUROC, sets, means


def _detection(
    metric: Callable[[np.ndarray, np.ndarray], influence.Influence],
    method: MethodScores,
    inside: np.ndarray,
    outside: np.ndarray,
) -> Measurement:
    values, effect = {}, np.zeros(method.uncertainty.shape[1])
    for seed, uncertainty in zip(method.seeds, method.uncertainty, strict=True):
        values[seed], of_inside, of_outside = metric(uncertainty[inside], uncertainty[outside])
        effect[inside] += of_inside
        effect[outside] += of_outside
    return Measurement(values, effect / len(values))


def _mean(parts: list[Measurement]) -> Measurement:
    values = {
        seed: float(np.mean([part.values[seed] for part in parts])) for seed in parts[0].values
    }
    return Measurement(values, np.mean([part.influence for part in parts], axis=0))


def _group_numbers(groups: pd.Series) -> np.ndarray:
    """An input without a group is a group of its own."""
    numbers = pd.factorize(groups)[0]
    alone = (groups.isna() | (groups == "")).to_numpy(bool)
    numbers[alone] = len(groups) + np.arange(alone.sum())
    return pd.factorize(numbers)[0]
