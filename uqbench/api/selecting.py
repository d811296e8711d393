"""Choosing which inputs of a pool to label next: the work of `uqbench select`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from uqbench.experiment.configured import ConfiguredMethod, Labels
from uqbench.experiment.flags import SelectFlags
from uqbench.experiment.pooling import POOL, prepare_pool
from uqbench.experiment.schema import Benchmark, methods_for
from uqbench.inputs.candidates import candidates
from uqbench.jobs.refitting import Refitted, validates
from uqbench.messages.errors import BadInput, Unmet
from uqbench.messages.progress import say
from uqbench.plugins.registry import load_registry
from uqbench.sources.opening import open_source
from uqbench.sources.source import Source
from uqbench.store.cache import Cache
from uqbench.store.files import require_writable
from uqbench.training.devices import choose_device
from uqbench.training.inference import InvalidPrediction
from uqbench.training.loop import Diverged

# A mean over the classes. With fewer, typical inputs teach more than doubtful ones.
FEW_LABELS = 5
UNTRAINED = (
    "With no labels and no pretrained network, images are told apart by little more than their "
    "colours and shapes. For photos, pass a pretrained --backbone, such as resnet18.a1_in1k."
)


@dataclass
class Selection:
    rows: pd.DataFrame
    """`path`, `rank`, `prediction` and `uncertainty`. The last two need labels."""
    method: str
    labels: int
    candidates: int
    skipped: str
    """How many of the pool, and why."""


def select(keys: dict[str, Any], flags: SelectFlags) -> Selection:
    """`keys` are a benchmark's."""
    registry, device, cache = load_registry(flags.plugin), choose_device(flags.device), Cache()
    require_writable(cache.root, "cache")
    for broken in registry.broken:
        say(f"Warning: the plugin {broken.origin} failed at import: {broken.reason}")
    if flags.method:  # a misspelt one should not wait for the data
        Labels(registry, [], {}).resolve(flags.method)
    spec = Benchmark.parse({"train": flags.train or flags.pool[0]} | keys, "The flags")
    pooled = prepare_pool(spec, bool(flags.train), flags.pool, registry)
    prepared, splits = pooled.prepared, pooled.prepared.splits
    for note in [*prepared.about["notes"], *(f"Warning: {x}" for x in prepared.warnings)]:
        say(note)

    limits = prepared.kind.limits_from(prepared.kind.learn_limits(splits["train"]))
    wanted, others = candidates(
        splits[POOL], pooled.labelled, prepared.kind, limits, spec.independent
    )
    reasons = [f"{len(ids):,} {why} (such as {ids[0]})" for why, ids in others.items()]
    skipped = ", ".join(reasons + [f"{pooled.unreadable:,} unreadable"] * bool(pooled.unreadable))
    if not len(wanted):
        raise BadInput(f"The pool has nothing left to label: {skipped}.")

    _, counts = np.unique(splits["train"].labels, return_counts=True)
    can_fit = len(counts) > 1
    enough = can_fit and counts.mean() >= FEW_LABELS
    label = flags.method or methods_for("select" if enough else "select with few labels")[0]
    source = open_source(prepared, registry, cache, device)
    configured = Labels(registry, [], source.default_options()).resolve(label)
    if not can_fit:
        _require_no_labels_needed(source, label, configured)
    elif validates(source, configured) and "validation" not in splits:
        splits["train"], splits["validation"] = splits["train"].divide(0.1)
    if why := source.obstacle(label, configured):
        raise BadInput(f"{label} cannot choose here. {why}")

    labelled = splits["train"].where(splits["train"].labels >= 0)
    try:
        fitted = Refitted(source, configured, flags.seed, labelled)
        order, pool = fitted.pool_of(wanted)
        places = fitted.choose_from(pool, min(flags.count, len(wanted)))
        chosen, answer = wanted.where(order[places]), pool.prediction if can_fit else None
    except (Unmet, Diverged, InvalidPrediction) as error:
        raise BadInput(f"{label} cannot choose here. {error}") from None
    rows = pd.DataFrame({"path": chosen.ids, "rank": np.arange(1, len(chosen) + 1)})
    rows = rows.assign(prediction="", uncertainty=np.nan)
    if answer:
        classes = fitted.known[answer.log_probabilities.numpy()[places].argmax(axis=1)]
        rows["prediction"] = [prepared.classes[at] for at in classes]
        rows["uncertainty"] = answer.uncertainty.numpy()[places]
    return Selection(rows, label, len(labelled), len(wanted), skipped)


def _require_no_labels_needed(source: Source, label: str, configured: ConfiguredMethod) -> None:
    registry, prepared = source.registry, source.prepared
    if not registry.method(configured.method).chooses_without_labels:
        able = [x.name for x in registry.methods.values() if x.chooses_without_labels]
        raise BadInput(
            f"{label} needs labels of two classes or more, in --train. These do without: "
            f"{', '.join(sorted(able))}."
        )
    if prepared.kind.shape[1:] and not prepared.network.pretrained:
        say(UNTRAINED)
