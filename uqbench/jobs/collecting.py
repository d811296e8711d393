"""From cached scores to a run's tables."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from uqbench.experiment.prepared import Prepared, ScoredSet
from uqbench.jobs.job import Job
from uqbench.jobs.plan import MethodJobs
from uqbench.jobs.scoring import SCORES, step_key
from uqbench.jobs.series import results_of
from uqbench.questions.question import JOB, LOSSES
from uqbench.runs.record import Problem, RunRecord, ScoreRecord
from uqbench.runs.results import job_results
from uqbench.runs.run import CATEGORICAL, COLUMNS, THUMBNAILS_PER_SET, Run, stacked
from uqbench.statistics.chance import at_chance, why_at_chance
from uqbench.statistics.metric import LABELLED, PARTS
from uqbench.store.cache import Entry
from uqbench.store.tensors import load_state

SAMPLE_COLUMNS = ("prediction", "confidence", "uncertainty", *PARTS)


@dataclass
class Collected:
    """One benchmark's part of a run."""

    tables: dict[str, list[pd.DataFrame]] = field(default_factory=lambda: defaultdict(list))
    scores: list[ScoreRecord] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    hardware: set[str] = field(default_factory=set)
    departures: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By label, those of each seed in turn. Seeds may have chosen different options."""


def collect(prepared: Prepared, scored: list[tuple[MethodJobs, list[Entry]]]) -> Collected:
    """Each method and seed comes with the entries that its scoring job made."""
    collected, tested = Collected(), prepared.tested
    tables, test = collected.tables, tested[0].subset
    inputs = pd.concat(map(_inputs, tested), ignore_index=True)
    inputs = inputs.astype({"dataset": "category", "id": "category"})
    tables["inputs"].append(inputs.assign(benchmark=prepared.name))
    for name, table in (each for asked in prepared.asked for each in asked.tables.items()):
        tables[name].append(table.assign(benchmark=prepared.name))
    extremes: set[tuple[int, int]] = set()
    rows: dict[str, list[tuple]] = defaultdict(list)
    blocks: dict[str, list[tuple[tuple, Mapping[str, Any]]]] = defaultdict(list)

    for own_jobs, (fit, *entries) in scored:
        job = (prepared.name, own_jobs.label, own_jobs.scoring.seed)
        named = dict(zip(("benchmark", "method", "seed"), job, strict=True))
        collected.scores.append(ScoreRecord.model_validate({**named, "key": fit.folder.name}))
        collected.hardware |= {entry.info["hardware"] for entry in entries}
        parts = dict(zip(own_jobs.scoring.parts, entries, strict=True))
        sets = [load_state(parts[each.subset.digest].folder / SCORES) for each in tested]
        samples = _joined(sets, SAMPLE_COLUMNS)
        losses = {name: sets[0][name] for name in LABELLED if name in sets[0]}
        losses["index"] = np.arange(len(test))
        for step in prepared.steps:
            columns = load_state(parts[step_key(step)].folder / SCORES)
            if step.table == LOSSES:
                losses |= columns
            else:
                blocks[step.table].append((job, columns))
        blocks["samples"].append((job, samples))
        blocks[LOSSES].append((job, losses))
        if validation := own_jobs.validation:
            own = load_state(parts[validation.digest].folder / SCORES)
            own |= {"index": validation.rows, "label": validation.labels, "group": validation.units}
            order = np.argsort(validation.rows)
            blocks["validation"].append((job, {name: x[order] for name, x in own.items()}))

        results = job_results(inputs.assign(**samples), pd.DataFrame(losses))
        for name, entry in (("train_seconds", fit), ("predict_seconds", parts[test.digest])):
            results += [("", name, entry.info["seconds"])] * (entry.info["seconds"] is not None)
        rows["results"] += [(*job, *result) for result in results]
        for member, curves in enumerate(fit.info["curves"]):
            rows["curves"] += [(*job, member, *point) for point in curves]
        for options, value, chosen in fit.info["trials"]:
            rows["tuning"].append((*job, json.dumps(options), value, chosen))
        unfit = parts[test.digest].info.get("failed_assumption")
        for reason in filter(None, [*fit.info["dropped"], unfit]):
            problem = {**named, "kind": "warning", "reason": reason}
            collected.problems.append(Problem.model_validate(problem))
        for entry in (fit, parts[test.digest]):
            collected.departures[own_jobs.label] += entry.info.get("departures", [])
        for number, (each, own) in enumerate(zip(tested, sets, strict=True)):
            order = np.argsort(own["uncertainty"] * (1 if each.is_ood else -1), kind="stable")
            extremes |= {(number, int(index)) for index in order[:THUMBNAILS_PER_SET]}
        if at_chance(predictions := sets[0]["prediction"], test.labels, len(prepared.classes)):
            trained = prepared.splits.get("train", test).labels
            reason = why_at_chance(predictions, test.labels, trained, prepared.classes)
            collected.problems.append(
                Problem.model_validate({**named, "kind": "chance", "reason": reason})
            )
    for number, index in sorted(extremes):
        if (shown := prepared.kind.preview(subset := tested[number].subset, index)) is not None:
            forms = (None, shown) if isinstance(shown, str) else (shown, None)
            rows["thumbnails"].append((prepared.name, subset.name, index, *forms))
    for name, values in rows.items():
        tables[name].append(pd.DataFrame(values, columns=COLUMNS[name]))
    for name, own_blocks in blocks.items():
        table = _per_job(name, own_blocks)
        if name == "samples":
            shared = inputs.drop(columns="group").take(np.tile(np.arange(len(inputs)), len(scored)))
            table = pd.concat([table, shared.reset_index(drop=True)], axis=1)
        tables[name].append(table)
    return collected


def add_series(
    collected: Collected, prepared: Prepared, finished: list[tuple[Job, list[Entry]]]
) -> None:
    """Each job comes with the entries of its rounds."""
    scored = {(each.method, each.seed) for each in collected.scores}
    for job, entries in finished:
        named = dict(zip(JOB, (prepared.name, job.label, job.seed), strict=True))
        if (job.label, job.seed) not in scored:
            scored.add((job.label, job.seed))
            collected.scores.append(ScoreRecord.model_validate({**named, "key": ""}))
        for name, table in prepared.series[job.series].tables([*map(results_of, entries)]).items():
            categories = dict.fromkeys(CATEGORICAL[name], "category")
            collected.tables[name].append(table.assign(**named).astype(categories))
        collected.hardware |= {entry.info["hardware"] for entry in entries}
        collected.departures[job.label] += entries[-1].info["departures"]


def assemble(record: RunRecord, parts: list[Collected]) -> Run:
    tables = {
        name: stacked([frame for part in parts for frame in part.tables[name]], columns)
        for name, columns in COLUMNS.items()
    }
    return Run(record, **tables)


def _inputs(scored: ScoredSet) -> pd.DataFrame:
    subset = scored.subset
    columns = {"index": np.arange(len(subset)), "id": subset.ids, "label": subset.labels}
    return pd.DataFrame(columns).assign(
        dataset=subset.name, is_ood=scored.is_ood, group=subset.groups or ""
    )


def _joined(arrays: Sequence[Mapping[str, Any]], names: Iterable[str]) -> dict[str, np.ndarray]:
    """With NaN where one lacks a column that another has."""
    blanks = [np.full(len(next(iter(each.values()))), np.nan) for each in arrays]
    return {
        name: np.concatenate([x.get(name, blank) for x, blank in zip(arrays, blanks, strict=True)])
        for name in names
        if any(name in each for each in arrays)
    }


def _per_job(name: str, blocks: list[tuple[tuple, Mapping[str, Any]]]) -> pd.DataFrame:
    """Each job's columns of a stored table one below the other, beside the job's name."""
    jobs = pd.DataFrame([job for job, _ in blocks], columns=JOB)
    jobs = jobs.astype({column: "category" for column in JOB if column in CATEGORICAL[name]})
    columns = [own for _, own in blocks]
    counts = [len(next(iter(own.values()))) for own in columns]
    named = jobs.take(np.arange(len(jobs)).repeat(counts)).reset_index(drop=True)
    return pd.concat([named, pd.DataFrame(_joined(columns, COLUMNS[name]))], axis=1)
