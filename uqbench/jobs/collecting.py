"""From cached scores to a run's tables."""

import io
import json
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from uqbench.experiment.prepared import Prepared
from uqbench.experiment.sets import ScoredSet
from uqbench.inputs.subset import Subset
from uqbench.jobs.plan import MethodJobs
from uqbench.jobs.scoring import SCORES, shift_key, votes_key
from uqbench.runs.record import Problem, RunRecord, ScoreRecord
from uqbench.runs.results import job_results
from uqbench.runs.run import COLUMNS, THUMBNAILS_PER_SET, Run, stacked
from uqbench.statistics.chance import at_chance, why_at_chance
from uqbench.statistics.table import LOSSES, PARTS
from uqbench.store.cache import Entry
from uqbench.store.tensors import load_state

SAMPLE_COLUMNS = ("prediction", "confidence", "uncertainty", *PARTS)
THUMBNAIL_SIDE = 64
MAX_POINTS = 1500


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
    """Each jobs_of comes with the entries that its scoring job made."""
    collected, tested = Collected(), prepared.tested
    tables, test = collected.tables, tested[0].subset
    inputs = pd.concat(map(_inputs, tested), ignore_index=True)
    inputs = inputs.astype({"dataset": "category", "id": "category"})
    tables["inputs"].append(inputs.assign(benchmark=prepared.name))
    grid = next((each.subset for each in prepared.sets if each.role == "map"), None)
    extremes: set[tuple[int, int]] = set()
    rows: dict[str, list[tuple]] = defaultdict(list)
    arrays: dict[str, list[dict[str, np.ndarray]]] = defaultdict(list)
    for jobs_of, (fit, *entries) in scored:
        job = (prepared.name, jobs_of.label, jobs_of.scoring.seed)
        named = dict(zip(("benchmark", "method", "seed"), job, strict=True))
        collected.scores.append(ScoreRecord.model_validate({**named, "key": fit.folder.name}))
        collected.hardware |= {entry.info["hardware"] for entry in entries}
        parts = dict(zip(jobs_of.scoring.parts, entries, strict=True))
        sets = [load_state(parts[each.subset.digest].folder / SCORES) for each in tested]
        samples = _joined(sets, SAMPLE_COLUMNS)
        losses = {name: values for name, values in sets[0].items() if name in LOSSES}
        if prepared.votes is not None:
            losses |= load_state(parts[votes_key(prepared)].folder / SCORES)
        losses["index"] = np.arange(len(test))
        arrays["samples"].append(samples)
        arrays["losses"].append(losses)
        if validation := jobs_of.validation:
            own = load_state(parts[validation.digest].folder / SCORES)
            held_out = {"index": validation.rows, "label": validation.labels, **own, **named}
            tables["validation"].append(_validation(held_out))
        if grid:
            arrays["maps"].append(load_state(parts[grid.digest].folder / SCORES))
        if prepared.spec.plot_features:
            arrays["features"].append(load_state(entries[-1].folder / SCORES))
        results = job_results(inputs.assign(**samples), pd.DataFrame(losses))
        for name, entry in (("train_seconds", fit), ("predict_seconds", parts[test.digest])):
            results += [("", name, entry.info["seconds"])] * (entry.info["seconds"] is not None)
        rows["results"] += [(*job, *result) for result in results]
        for each in prepared.shifted:
            summary = parts[shift_key(each.subset)].info["summary"]
            where = each.subset.name, each.severity or np.nan
            rows["shift"] += [(*job, *where, *row) for row in summary]
        for member, curves in enumerate(fit.info["curves"]):
            rows["curves"] += [(*job, member, *point) for point in curves]
        for options, value, chosen in fit.info["trials"]:
            rows["tuning"].append((*job, json.dumps(options), value, chosen))
        unfit = parts[test.digest].info.get("failed_assumption")
        for reason in filter(None, [*fit.info["dropped"], unfit]):
            problem = {**named, "kind": "warning", "reason": reason}
            collected.problems.append(Problem.model_validate(problem))
        for entry in (fit, parts[test.digest]):
            collected.departures[jobs_of.label] += entry.info.get("departures", [])
        for number, (each, own) in enumerate(zip(tested, sets, strict=True)):
            order = np.argsort(own["uncertainty"] * (-1 if each.role == "id" else 1), kind="stable")
            extremes |= {(number, int(index)) for index in order[:THUMBNAILS_PER_SET]}
        if at_chance(predictions := sets[0]["prediction"], test.labels, len(prepared.classes)):
            trained = prepared.splits.get("train", test).labels
            reason = why_at_chance(predictions, test.labels, trained, prepared.classes)
            collected.problems.append(
                Problem.model_validate({**named, "kind": "chance", "reason": reason})
            )
    for number, index in sorted(extremes) if test.data.inputs.ndim == 4 else ():
        subset = tested[number].subset
        rows["thumbnails"].append((prepared.name, subset.name, index, _thumbnail(subset, index)))
    for name, values in rows.items():
        tables[name].append(pd.DataFrame(values, columns=COLUMNS[name]))
    shared = {"samples": inputs.drop(columns="group")}
    if grid and scored:
        shared["maps"] = pd.DataFrame(grid.data.inputs, columns=["x", "y"])
        tables["points"].append(_points(prepared))
    jobs = pd.DataFrame([score.model_dump(exclude={"key"}) for score in collected.scores])
    for name, columns in arrays.items():
        jobs = jobs.astype({"benchmark": "category", "method": "category"})
        tables[name].append(_per_job(jobs, columns, shared.get(name)))
    return collected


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
        dataset=subset.name, is_ood=scored.role == "ood", group=subset.groups or ""
    )


def _joined(arrays: list[dict[str, np.ndarray]], names: Iterable[str]) -> dict[str, np.ndarray]:
    """With NaN where one lacks a column that another has."""
    blanks = [np.full(len(next(iter(each.values()))), np.nan) for each in arrays]
    return {
        name: np.concatenate([x.get(name, blank) for x, blank in zip(arrays, blanks, strict=True)])
        for name in names
        if any(name in each for each in arrays)
    }


def _per_job(
    jobs: pd.DataFrame, arrays: list[dict[str, np.ndarray]], shared: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Each job's arrays one below the other, beside its name and the columns that all share."""
    own = pd.DataFrame(_joined(arrays, dict.fromkeys(name for each in arrays for name in each)))
    count = len(own) // len(jobs)
    blocks = [jobs.take(np.arange(len(jobs)).repeat(count)), own]
    if shared is not None:
        blocks.append(shared.take(np.tile(np.arange(count), len(jobs))))
    return pd.concat([block.reset_index(drop=True) for block in blocks], axis=1)


def _validation(columns: dict[str, Any]) -> pd.DataFrame:
    table = pd.DataFrame(columns)[COLUMNS["validation"]].sort_values("index")
    return table.astype({"benchmark": "category", "method": "category"})


def _points(prepared: Prepared) -> pd.DataFrame:
    train = prepared.splits["train"]
    shown = train.where(np.arange(0, len(train), math.ceil(len(train) / MAX_POINTS)))
    points = pd.DataFrame(shown.data.inputs[shown.rows], columns=["x", "y"])
    return points.assign(benchmark=prepared.name, label=shown.labels)


def _thumbnail(subset: Subset, index: int) -> bytes:
    pixels = np.asarray(subset.data.inputs[subset.rows[index]])
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()
