"""Which method to deploy. It is chosen on one part of the data, and measured on the rest."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from uqbench.runs.analysis import sets_of
from uqbench.runs.record import IMPORTED, BenchmarkRecord
from uqbench.runs.run import Run
from uqbench.runs.scores import MethodScores, Scores, unranked
from uqbench.statistics import influence
from uqbench.statistics.intervals import Measurement, Sampling, group_numbers, interval, widening

ACCURACY_SLACK = 0.01
"""How far under the median method's accuracy the recommended one may be, at two standard errors."""
CLOSE = 0.005
"""A gap in the sum of accuracy and AUROC that is too small to outweigh cost."""
SLOW_FACTOR, SLOW_SECONDS = 2, 0.1
"""A method is slow if scoring takes both this many times the quickest's and this much more."""

Estimate = tuple[float, float, float]  # with its 95% interval


@dataclass(frozen=True)
class Candidate:
    accuracy: float
    auroc: float | None
    """The mean over the OoD sets, if any can be divided."""
    seconds: float | None
    verdict: str


@dataclass(frozen=True)
class Recommendation:
    method: str
    candidates: dict[str, Candidate]
    """Every method that could be deployed, as measured on the part that chose."""
    on_validation: bool
    """Whether that part's ID inputs are the validation split, or else half of the test set."""
    accuracy: Estimate
    auroc: Estimate | None
    highest: str
    """Of those that are accurate enough, the one with the highest sum of accuracy and AUROC."""
    unseen: dict[str, np.ndarray]
    """Among the benchmark's inputs, the positions of each OoD set's that did not choose."""


@dataclass(frozen=True)
class _Measured:
    accuracy: Measurement
    auroc: Measurement | None

    @property
    def merit(self) -> float:
        return self.accuracy.mean + (self.auroc.mean if self.auroc else 0)


def recommend(run: Run, benchmark: str, scores: Scores | None = None) -> Recommendation | None:
    """None if no method that classifies and could be deployed is ranked."""
    record, scores = run.record.benchmarks[benchmark], scores or run.scores_of(benchmark)
    left_out = unranked(run.record, benchmark)
    methods = {
        label: own
        for label, own in scores.methods.items()
        if label not in left_out
        and "correct" in own.inside
        and record.methods[label].source != IMPORTED
    }
    if not methods or len(scores.inside) < 2:
        return None
    halves = {name: _halves(scores.inputs, at) for name, at in _fair(record, scores).items()}
    choosing = [first for first, _ in halves.values() if len(first)]
    unseen = {name: second for name, (_, second) in halves.items()}
    rest = scores.inside
    if held_out := _with_validation(validation := run.rows("validation", benchmark), methods):
        named = validation.loc[validation["method"] == next(iter(methods))].drop_duplicates("index")
        count = next(iter(held_out.values())).uncertainty.shape[1]
        inside = np.arange(len(scores.inputs), count)
        measured = {x: _measured(own, inside, inside, choosing) for x, own in held_out.items()}
    else:
        inside, rest = _halves(scores.inputs, scores.inside)
        if not len(inside):  # a single group
            inside, rest = rest[::2], rest[1::2]
        named = scores.inputs.iloc[inside]
        measured = {
            x: _measured(own, scores.inside, inside, choosing) for x, own in methods.items()
        }
    results = run.rows("results", benchmark)
    times = results[results["metric"] == "predict_seconds"].groupby("method")["value"].mean()
    candidates = _judged(measured, times.to_dict(), inside, widening(named["group"]))
    chosen = next(label for label, each in candidates.items() if each.verdict == "recommended")
    own = _measured(methods[chosen], scores.inside, rest, unseen.values())
    groups = group_numbers(scores.inputs["group"])

    def estimate(measurement: Measurement, sides: list[np.ndarray]) -> Estimate:
        return measurement.mean, *interval(measurement, Sampling(sides, groups))

    auroc = estimate(own.auroc, [rest, *unseen.values()]) if own.auroc else None
    accuracy = estimate(own.accuracy, [rest])
    accurate = [chosen, *(x for x, each in candidates.items() if each.verdict != "less accurate")]
    highest = max(accurate, key=lambda label: measured[label].merit)
    return Recommendation(chosen, candidates, bool(held_out), accuracy, auroc, highest, unseen)


def _fair(record: BenchmarkRecord, scores: Scores) -> dict[str, np.ndarray]:
    return {name: scores.outside[name] for name in sets_of(record, "all") if name in scores.outside}


def _halves(inputs: pd.DataFrame, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Divided by a hash of each input's group or number, and so the same for every report."""
    rows = inputs.iloc[positions]
    group = rows["group"].astype(object).fillna("")
    units = group.where(group != "", "#" + rows["index"].astype(str)).to_numpy(object)
    distinct, rank = np.unique(pd.util.hash_array(units), return_inverse=True)
    first = rank < len(distinct) // 2
    return positions[first], positions[~first]


def _with_validation(
    validation: pd.DataFrame, methods: dict[str, MethodScores]
) -> dict[str, MethodScores] | None:
    """With the validation inputs after the others, as the ID side. None unless all have those."""
    jobs = validation.groupby(["method", "seed"], observed=True).indices
    counts = {len(jobs.get((x, seed), ())) for x, own in methods.items() for seed in own.seeds}
    if min(counts) < 2:
        return None
    scores = validation["uncertainty"].to_numpy()
    index, right = validation["index"].to_numpy(), validation["prediction"] == validation["label"]
    rows = {x: np.stack([jobs[x, seed] for seed in own.seeds]) for x, own in methods.items()}
    # A cross-fitted method has more of them than one that needs the validation split to itself.
    common = sorted(set.intersection(*(set(index[each[0]]) for each in rows.values())))
    if len(common) < max(2, max(counts) / 2):
        return None
    rows = {x: each[:, np.isin(index[each[0]], common)] for x, each in rows.items()}
    return {
        x: MethodScores(
            own.seeds,
            np.concatenate([own.uncertainty, scores[rows[x]]], axis=1),
            {"correct": right.to_numpy()[rows[x]]},
        )
        for x, own in methods.items()
    }


def _measured(
    scores: MethodScores, known: np.ndarray, inside: np.ndarray, outside: Collection[np.ndarray]
) -> _Measured:
    """`known` holds the positions that "correct" is of, and `inside` those that count."""
    correct = scores.inside["correct"][:, np.searchsorted(known, inside)]
    effects = np.zeros((2, scores.uncertainty.shape[1]))
    effects[0, inside] = correct.mean(axis=0)
    accuracy = Measurement(dict(zip(scores.seeds, correct.mean(axis=1), strict=True)), effects[0])
    aurocs = dict.fromkeys(scores.seeds, 0.0)
    for seed, uncertainty in zip(scores.seeds, scores.uncertainty, strict=True):
        for other in outside:
            ours, theirs = influence.auroc(uncertainty[inside], uncertainty[other])
            aurocs[seed] += theirs.mean() / len(outside)
            effects[1, inside] += ours / (len(outside) * len(aurocs))
            effects[1, other] += theirs / (len(outside) * len(aurocs))
    return _Measured(accuracy, Measurement(aurocs, effects[1]) if outside else None)


def _judged(
    measured: dict[str, _Measured], seconds: dict[str, float], inside: np.ndarray, widened: float
) -> dict[str, Candidate]:
    by_accuracy = sorted((each.accuracy for each in measured.values()), key=lambda x: x.mean)
    usual = by_accuracy[(len(by_accuracy) - 1) // 2]
    verdicts = {}
    for label, each in measured.items():
        # With few inputs, a method that classifies worse may look equal by luck.
        error = (each.accuracy.influence - usual.influence)[inside].std() / len(inside) ** 0.5
        if each.accuracy.mean - 2 * widened * error < usual.mean - ACCURACY_SLACK:
            verdicts[label] = "less accurate"
    merits = {label: each.merit for label, each in measured.items() if label not in verdicts}
    best = max(merits.values())
    verdicts |= {label: "behind" for label, merit in merits.items() if merit < best - CLOSE}
    close = [label for label in measured if label not in verdicts]
    quickest = min((seconds[label] for label in close if label in seconds), default=0)
    for label in close:
        slow = seconds.get(label, 0) > max(SLOW_FACTOR * quickest, quickest + SLOW_SECONDS)
        verdicts[label] = "close, but slower" if slow else "close"
    verdicts[next(label for label in close if verdicts[label] == "close")] = "recommended"
    return {
        x: Candidate(
            each.accuracy.mean, each.auroc.mean if each.auroc else None, seconds.get(x), verdicts[x]
        )
        for x, each in measured.items()
    }
