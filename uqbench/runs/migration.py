"""Brings what an earlier uqbench stored up to today's format. It changes nothing on disk."""

from itertools import pairwise
from pathlib import PureWindowsPath

import pandas as pd

from uqbench.questions import METRICS
from uqbench.questions.question import JOB
from uqbench.runs.record import FORMAT_VERSION, UNHASHED, RunRecord, words_of
from uqbench.runs.results import job_results
from uqbench.runs.run import COLUMNS, Run, stacked


def migrate_record(record: RunRecord) -> None:
    """Fill the fields that its format lacked. `format` goes on saying how the tables are stored."""
    if record.format < 2:
        for origin in record.provenance:
            origin.plugins = _plugins_in(origin.command)
        for name in record.benchmarks:
            _note_checkpoint(record, name)
    for each in record.benchmarks.values():
        # Arrays were once known by a hash of all their splits, in an order that varied.
        if each.backbone == "given as arrays" and [*each.classifiers] == [0]:
            each.classifiers = {0: each.splits["test"].digest}


def migrate_run(run: Run) -> None:
    """Add the metrics that came later, from the stored scores. No stored result changes."""
    later = METRICS.keys() - set(run.results["metric"])
    losses = run.losses.groupby(JOB, observed=True).indices
    rows = [
        (*job, *result)
        for job, samples in (run.samples.groupby(JOB, observed=True) if later else ())
        for result in job_results(samples, run.losses.iloc[losses.get(job, [])], later)
    ]
    columns = COLUMNS["results"]
    results = stacked([run.results, pd.DataFrame(rows, columns=columns)], columns)
    order = results.groupby(JOB, observed=True, sort=False).ngroup().argsort(kind="stable")
    run.results = results.iloc[order].reset_index(drop=True)
    run.record.format = FORMAT_VERSION


def _note_checkpoint(record: RunRecord, name: str) -> None:
    """Format 1 took one checkpoint, as seed 0, and named it in the suite alone."""
    benchmark = record.benchmarks[name]
    specs = [origin.suite.get("benchmarks", {}).get(name, {}) for origin in record.provenance]
    if not any(spec.get("checkpoint") for spec in specs):
        return
    benchmark.classifiers = {0: UNHASHED + record.files.get("samples.parquet", "")}
    here = {x for spec in specs if not spec.get("checkpoint") for x in spec.get("methods") or ()}
    for label, method in benchmark.methods.items():
        method.trained_here = label in here
    if not here:
        benchmark.recipe = {}  # the defaults, which nothing was trained with


def _plugins_in(command: str) -> list[str]:
    words = words_of(command)
    # A Windows path may be divided by either slash, so this reads the paths of both systems.
    return [PureWindowsPath(path).name for flag, path in pairwise(words) if flag == "--plugin"]
