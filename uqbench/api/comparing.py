"""`uqbench.compare`: post-hoc methods on a classifier that the caller has."""

import inspect
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from uqbench.api.calls import experiment_of, methods_of
from uqbench.api.launch import launch
from uqbench.experiment.schema import QUESTION_KEYS
from uqbench.messages.errors import BadInput, unknown
from uqbench.plugins.objects import MethodLike
from uqbench.report.notebook import ReportedRun
from uqbench.runs.identity import UNNAMED


def compare(
    model: nn.Module | Sequence[nn.Module] | None = None,
    *,
    train: Any = None,
    test: Any,
    ood: Mapping[str, Any],
    methods: Iterable[MethodLike] | Mapping[str, MethodLike] | None = None,
    head: Any = None,
    validation: Any = None,
    validation_ood: Any = None,
    near: Sequence[str] = (),
    far: Sequence[str] = (),
    options: Mapping[str, Mapping[str, Any]] | None = None,
    classes: Sequence[str] | None = None,
    deviation: Sequence[float] | float | None = None,
    independent: bool = False,
    plugins: Iterable[Path | str] = (),
    name: str = UNNAMED,
    device: str | torch.device | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    **keys: Any,
) -> ReportedRun:
    """Compare post-hoc methods on a trained classifier, which is left as it was.

    Each set is a Dataset, a DataLoader or a pair (inputs, labels), already preprocessed. Without a
    model, each is `Outputs(features, logits, labels)`. OoD sets need no labels.

    Args:
        model: A module that returns logits, or a list of them: one for each seed.
        train: What methods fit on. Without it, those that fit are skipped.
        test: The in-distribution test set.
        ood: The out-of-distribution test sets, by name.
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
        independent: Whether inputs count singly, and stay in their sets, even if nearly the same.
        plugins: Files with further methods.
        name: What the tables call the in-distribution data.
        device: By default the model's GPU, or any GPU, or the CPU.
        out: A folder for the run and its report. Without it, nothing is written.
        overwrite: Whether to replace files of yours there, or another experiment's results. A call
            with the same `name`, or with one of the same in-distribution sets, is no other.
        keys: `references`, and the suite keys of further questions. One that names data takes the
            object itself, or a dictionary of them by name where it names several.
    """
    further = [*QUESTION_KEYS.model_fields, "references"]
    for key in keys.keys() - {*further}:
        raise unknown("argument", key, [*further, *inspect.signature(compare).parameters])
    if test is None or not isinstance(ood, Mapping) or not ood:
        raise BadInput('It takes `test`, and `ood`: a dictionary of sets such as {"svhn": svhn}.')
    keys |= {
        "train": train, "validation": validation, "test": test, "ood": ood, "near": near,
        "far": far, "validation_ood": validation_ood, "classes": classes, "deviation": deviation,
        "independent": independent,
    }  # fmt: skip
    known = methods_of(methods, plugins)
    with experiment_of(name, model, head, known, device, keys, options or {}) as (
        experiment,
        place,
    ):
        folder = None if out is None else Path(out).expanduser()
        return ReportedRun.of(launch(experiment, place, folder, summary=False, overwrite=overwrite))
