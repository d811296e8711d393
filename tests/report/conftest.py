from itertools import product

import numpy as np
import pandas as pd
import pytest
from uqbench.benchmarks.speed.report_scale import synthetic_run

from uqbench.questions.labelling.rounds import Budget
from uqbench.questions.shift.means import ShiftRecord
from uqbench.report import publish
from uqbench.runs.migration import migrate_run
from uqbench.runs.record import Problem, ReferenceRecord
from uqbench.runs.run import COLUMNS
from uqbench.statistics.metric import PARTS

MARKUP, FORMULA, ODD = "<b>50%_a|b$x$</b>", "=1+1", "_[red]\\{λ#é&~数\x1b$^"


@pytest.fixture(scope="session")
def labels():
    return MARKUP, FORMULA, ODD


def ask_every_question(run, shifted):
    """Give a synthetic run shifted sets, votes and the parts of its uncertainty."""
    ((name, benchmark),) = run.record.benchmarks.items()
    random = np.random.default_rng(0)
    for part in PARTS:
        run.samples[part] = run.samples["uncertainty"] + random.normal(size=len(run.samples))
    run.losses["votes"], run.losses["soft_nll"] = run.losses["index"] % 7 / 7, run.losses["nll"]
    benchmark.votes = "votes"
    benchmark.shift = [
        ShiftRecord(count=60, digest="", name=shifted, severity=severity, family=shifted)
        for severity in (1, 2)
    ]
    rows = [
        (name, label, seed, shifted, severity, metric, random.uniform(0.5, 0.9), 0.02, 60)
        for label in benchmark.methods
        for seed in (0, 1)
        for severity in (1, 2)
        for metric in ("accuracy", "nll")
    ]
    run.shift = pd.DataFrame(rows, columns=COLUMNS["shift"])
    migrate_run(run)  # which adds the metrics of the new columns


def add_learning_curves(run):
    ((name, benchmark),) = run.record.benchmarks.items()
    random = np.random.default_rng(0)
    benchmark.active, benchmark.first_labels = Budget(start=10, batch=10, rounds=2), "random"
    benchmark.methods["random"] = benchmark.methods[ODD].model_copy(update={"selects_only": True})
    points = [*product(benchmark.methods, (0, 1), benchmark.active.counts)]
    rows = pd.DataFrame(points, columns=["method", "seed", "labels"])
    right = random.random((len(rows), 60)) < rows[["labels"]].to_numpy() / 40
    run.active = rows.assign(
        benchmark=name,
        accuracy=right.mean(axis=1),
        nll=1.0,
        classes=2,
        validation_labels=5,
        own_network=rows["method"] == FORMULA,
        correct=[*map(bytes, np.packbits(right, axis=1))],
    )[COLUMNS["active"]]


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    """The folder of a run that has every table, and awkward text wherever a user can put any."""
    run = synthetic_run(
        {MARKUP: 2, FORMULA: 1, ODD: -1}, [0, 1], 60, {MARKUP: 60}, f"../{MARKUP}", image_side=8
    )
    ((name, benchmark),) = run.record.benchmarks.items()
    run.record.name = run.record.provenance[0].command = benchmark.backbone = MARKUP
    benchmark.notes, benchmark.credits = [MARKUP], {MARKUP: MARKUP}
    benchmark.ood[MARKUP].distance = "near"
    benchmark.references = [
        ReferenceRecord(
            source=MARKUP, note=ODD, method=FORMULA, ood=MARKUP, metric="auroc", value=0.5
        )
    ]
    method = benchmark.methods[FORMULA]
    method.note = method.paper = method.cost = method.auxiliary = method.criterion = MARKUP
    method.options = method.recipe = {MARKUP: MARKUP}
    method.departures = [MARKUP, ODD]
    method.grid = {"scale": [0.1, 0.3]}
    run.record.problems = [Problem(kind="skipped", benchmark="gone", reason=MARKUP)]
    job = {"benchmark": name, "method": FORMULA, "seed": 0}
    options = ['{"scale": 0.1}', '{"scale": 0.3}']
    run.tuning = pd.DataFrame(
        job | {"options": options, "value": [np.nan, 0.9], "chosen": [False, True]}
    )
    x, y = (axis.ravel() for axis in np.mgrid[-3:3:9j, -3:3:9j])
    run.maps = pd.DataFrame(
        job | {"x": x, "y": y, "confidence": 0.0, "uncertainty": np.hypot(x, y)}
    )
    run.points = pd.DataFrame({"benchmark": name, "x": [0.0, 1], "y": 0.0, "label": [0, 1]})
    run.features = pd.DataFrame(
        job | {"is_ood": [False, True], "label": [0, -1], "x": [0.0, 1], "y": 0.0, "distance": 1.0}
    )
    ask_every_question(run, MARKUP)
    add_learning_curves(run)
    folder = tmp_path_factory.mktemp("awkward")
    publish(run, folder)
    return folder
