"""`uqbench.fit`: one method on a classifier that the caller has, as a detector."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from uqbench.api.calls import experiment_of, methods_of
from uqbench.api.launch import inspect_classifiers, planned
from uqbench.detector.detector import Detector
from uqbench.detector.fitted import detector_of
from uqbench.jobs.fitted import Fitted
from uqbench.jobs.tuning import tune
from uqbench.messages.errors import BadInput, Unmet
from uqbench.messages.progress import say
from uqbench.plugins.objects import MethodLike
from uqbench.statistics.threshold import HeldOut, require_share


def fit(
    method: MethodLike,
    model: nn.Module | None = None,
    *,
    train: Any = None,
    validation: Any,
    keep: float = 0.95,
    head: Any = None,
    validation_ood: Any = None,
    options: Mapping[str, Any] | None = None,
    classes: Sequence[str] | None = None,
    deviation: Sequence[float] | float | None = None,
    independent: bool = False,
    plugins: Iterable[Path | str] = (),
    device: str | torch.device | None = None,
) -> Detector:
    """Fit one post-hoc method, with a threshold that keeps that share of data like `validation`.

    `options` are the method's own, such as {"neighbours": 10}, and may hold a grid under "tune".
    The other arguments are those of `compare`. The detector has its own copy of the model.
    """
    require_share(keep, "`keep`")
    if isinstance(model, list | tuple) or validation is None:
        raise BadInput("A detector takes one model, and `validation` data to set its threshold on.")
    keys = {
        "train": train, "validation": validation, "validation_ood": validation_ood,
        "classes": classes, "deviation": deviation, "independent": independent,
    }  # fmt: skip
    known = methods_of([method], plugins)
    own = {(label := next(iter(known[1]))): options or {}}
    with experiment_of("data", model, head, known, device, keys, own) as (experiment, placement):
        plan = planned(experiment, placement)
        for problem, _ in plan.problems:
            if problem.kind != "warning" and problem.method in (None, label):
                raise BadInput(f"{label} cannot be fitted. {problem.reason}")
        inspect_classifiers(plan, placement)
        source, configured = plan.benchmarks["data"].source, plan.benchmarks["data"].by_label[label]
        assert configured is not None
        try:
            tuned = tune(source, configured, 0)
            fitted = Fitted(source, tuned.configured, 0)
            split = source.prepared.splits["validation"]
            held_out = HeldOut(fitted.held_out[0].uncertainty.numpy(), split.units)
            unfit = fitted.failed_assumption(split)
        except Unmet as error:
            raise BadInput(f"{label} cannot be fitted. {error}") from None
    for warning in filter(None, [*tuned.dropped, unfit, held_out.shortfall(keep)]):
        say(f"Warning: {warning}")
    return detector_of(fitted, label, keep, held_out.threshold(keep))
