"""`uqbench.compare`: post-hoc methods on a classifier that the caller has."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import nn

from uqbench.api.handed import benchmark_of, fits_anything, handed_source, kinds_of, scratch_cache
from uqbench.detector.handed import as_array
from uqbench.experiment import overlap
from uqbench.experiment.prepared import add_votes, require_known, with_roles
from uqbench.experiment.schema import Suite
from uqbench.jobs.executors import InProcess
from uqbench.jobs.plan import Plan, Request
from uqbench.jobs.runner import Runner
from uqbench.messages.errors import BadInput
from uqbench.messages.progress import say
from uqbench.plugins.objects import MethodLike
from uqbench.report import publish
from uqbench.report.notebook import ReportedRun
from uqbench.runs.folder import claim, would_erase_scores

STEP_UNITS = (
    "A method that moves its inputs takes steps in the units that the model sees. Pass "
    "`deviation`, what preprocessing divided the pixels by, for steps in pixel values."
)


def compare(
    model: nn.Module | Sequence[nn.Module] | None = None,
    *,
    train: Any = None,
    test: Any,
    ood: Mapping[str, Any],
    shift: Mapping[str, Any] | None = None,
    soft_labels: Any = None,
    methods: Iterable[MethodLike] | Mapping[str, MethodLike] | None = None,
    head: Any = None,
    validation: Any = None,
    validation_ood: Any = None,
    near: Sequence[str] = (),
    far: Sequence[str] = (),
    options: Mapping[str, Mapping[str, Any]] | None = None,
    classes: Sequence[str] | None = None,
    deviation: Sequence[float] | float | None = None,
    plugins: Iterable[Path | str] = (),
    name: str = "data",
    device: str | torch.device | None = None,
    out: str | os.PathLike[str] | None = None,
) -> ReportedRun:
    """Compare post-hoc methods on a trained classifier, which is left as it was.

    Each set is a Dataset, a DataLoader or a pair (inputs, labels), already preprocessed. Without a
    model, each is `Outputs(features, logits, labels)`. OoD sets need no labels.

    Args:
        model: A module that returns logits, or a list of them: one for each seed.
        train: What methods fit on. Without it, those that fit are skipped.
        test: The in-distribution test set.
        ood: The out-of-distribution test sets, by name.
        shift: Labelled sets of the same classes under other conditions, by name.
        soft_labels: People's votes (inputs, classes) on the ID test set.
        methods: Names or instances, or a dictionary of them by label. By default, all that apply.
        head: The last layer or its name, if it is not the last nn.Linear that runs. With `Outputs`,
            an nn.Linear or a pair (weight, bias).
        validation: In-distribution data for methods that calibrate or are tuned.
        validation_ood: OoD data for tuning.
        near: The names of the OoD sets that are near, which get a mean of their own.
        far: The names of those that are far.
        options: By label, what a suite's `options` table would hold, such as a grid under `tune`.
        classes: The names of the classes, in the order of the logits.
        deviation: What preprocessing divided each channel by, so that ODIN's step is in pixels.
        plugins: Files with further methods.
        name: What the tables call the in-distribution data.
        device: By default the model's GPU, or any GPU, or the CPU.
        out: A folder for the run and its report. Without it, nothing is written.
    """
    if not isinstance(ood, Mapping) or not ood or not all(isinstance(key, str) for key in ood):
        raise BadInput('`ood` must be a dictionary of sets by name, such as {"svhn": svhn}.')
    if test is None or name in ood:
        raise BadInput(f"`test` is needed, and no OoD set may have its name, {name!r}.")
    shift = {} if shift is None else shift
    if not isinstance(shift, Mapping) or not all(isinstance(key, str) for key in shift):
        raise BadInput('`shift` must be a dictionary of sets by name, such as {"fog": foggy}.')
    registry, spec = benchmark_of(
        methods,
        plugins,
        options or {},
        train=name,
        ood=list(ood),
        near=near if isinstance(near, str) else list(near),
        far=far if isinstance(far, str) else list(far),
        validation_ood=None if validation_ood is None else "validation_ood",
        classes=None if classes is None else list(classes),
        deviation=None if deviation is None else torch.as_tensor(deviation).double().tolist(),
    )
    kinds = kinds_of(registry, spec)
    require_known(spec, ood)
    splits = {"test": test, "validation": validation, "validation_ood": validation_ood}
    splits["train"] = train if fits_anything(kinds) else None
    folder = None if out is None else Path(out).expanduser()
    with claim(folder) if folder else nullcontext(), scratch_cache() as cache:
        source, sets = handed_source(model, splits, ood, spec, registry, cache, device, head, shift)
        prepared = source.prepared
        prepared.outside = with_roles(prepared, sets, set())
        prepared.warnings = overlap.duplicates(prepared.splits, sets)
        if soft_labels is not None:
            prepared.warnings += add_votes(prepared, as_array(soft_labels), "`soft_labels`")
        moves = "inputs" not in source.lacks and any("inputs" in kind.needs for kind in kinds)
        if moves and deviation is None and len(source.shape) == 3:
            prepared.about["notes"].append(STEP_UNITS)
        request = Request(name, Suite(benchmarks={name: spec}), Path.cwd(), "uqbench.compare(...)")
        plan = Plan(request, source.device, None, source)
        run = Runner(plan, InProcess({name: source}), folder).run(together=False)
        for problem in run.record.problems:
            if problem.kind == "skipped" and not problem.seed:
                say(f"Skipped {problem.method}: {problem.reason}")
        if folder and would_erase_scores(run, folder):
            say(f"Nothing was scored, so the report in {folder} is left as it was.")
        elif folder:
            publish(run, folder)
            say(f"The report is in {folder / 'report.html'}")
    return ReportedRun.of(run)
