"""`uqbench.fit`: one method on a classifier that the caller has, as a detector."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from uqbench.api.handed import benchmark_of, fits_anything, handed_source, kinds_of, scratch_cache
from uqbench.detector.handed import HandedDetector
from uqbench.experiment.configured import Labels, obstacle
from uqbench.experiment.schema import Options
from uqbench.jobs.fitted import Fitted
from uqbench.jobs.tuning import tune
from uqbench.messages.errors import BadInput, Unmet
from uqbench.messages.progress import say
from uqbench.plugins.objects import MethodLike
from uqbench.statistics.threshold import choose_threshold, require_share, shortfall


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
    plugins: Iterable[Path | str] = (),
    device: str | torch.device | None = None,
) -> HandedDetector:
    """Fit one post-hoc method, with a threshold that keeps that share of data like `validation`.

    `options` are the method's own, such as {"neighbours": 10}, and may hold a grid under "tune".
    The other arguments are those of `compare`. The detector has its own copy of the model.
    """
    require_share(keep, "`keep`")
    if isinstance(model, list | tuple) or validation is None:
        raise BadInput("A detector takes one model, and `validation` data to set its threshold on.")
    registry, spec = benchmark_of(
        [method],
        plugins,
        {},
        train="data",
        validation_ood=None if validation_ood is None else "validation_ood",
        classes=None if classes is None else list(classes),
        deviation=None if deviation is None else torch.as_tensor(deviation).double().tolist(),
    )
    (label,) = spec.methods or []
    own = {label: Options.parse(dict(options or {}), "`options`")}
    Labels(registry, [spec.options, own], {}).resolve(label)  # before any data is read
    splits = {"validation": validation, "validation_ood": validation_ood}
    splits["train"] = train if fits_anything(kinds_of(registry, spec)) else None
    with scratch_cache() as cache:
        source, _ = handed_source(model, splits, {}, spec, registry, cache, device, head)
        configured = Labels(registry, [spec.options, own], {}, source.prepared).resolve(label)
        try:
            if reason := obstacle(label, configured, source.prepared, source.lacks, registry, 1):
                raise Unmet(reason)
            fitted = Fitted(source, tune(source, configured, 0)[0], 0)
            scores = fitted.predict(held_out := source.prepared.splits["validation"])[0].uncertainty
            unfit = fitted.failed_assumption(held_out)
        except Unmet as error:
            raise BadInput(f"{label} cannot be fitted. {error}") from None
    for warning in filter(None, [unfit, shortfall(keep, len(scores))]):
        say(f"Warning: {warning}")
    return HandedDetector.of(fitted, label, keep, choose_threshold(scores.numpy(), keep))
