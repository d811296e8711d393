"""Choosing options from a grid, on validation data alone."""

import math
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from uqbench.experiment.configured import ConfiguredMethod
from uqbench.jobs.fitted import Fitted, fit_identity
from uqbench.messages.errors import BadInput, Unmet
from uqbench.sources.source import Source
from uqbench.statistics import metrics
from uqbench.store.cache import Cache
from uqbench.store.files import digest
from uqbench.training.loop import Diverged

Trial = tuple[dict[str, Any], float, bool]  # the options, the criterion, and whether it won


class Tuned(NamedTuple):
    configured: ConfiguredMethod
    trials: list[Trial]
    dropped: list[str]
    """A sentence for the candidates that could not be tried, if there are any."""


def tune(source: Source, configured: ConfiguredMethod, seed: int) -> Tuned:
    """The best candidate for this seed, the first of any that tie, and how each one did.

    A candidate that its method refuses, as when the network is too narrow for it, is dropped. If
    all are, the method keeps the options that it would have without a grid.
    """
    host = None
    if configured.host:
        # The host is tuned for its own score, so `knn@duq` has the very network of `duq`.
        host = tune(source, configured.host, seed)
        configured = configured.model_copy(update={"host": host.configured})
    if not configured.grid:
        return host._replace(configured=configured) if host else Tuned(configured, [], [])
    tried, refusals = [], []
    for choice in configured.choices():
        try:
            tried.append((choice, _criterion(source, configured.choose(choice), seed)))
        except Unmet:
            raise
        except BadInput:
            refusals.append(", ".join(f"{key} = {value}" for key, value in choice.items()))
    dropped = []
    if refusals:
        which = "; ".join(refusals[:8]) + ("; …" if len(refusals) > 8 else "")
        rest = "" if tried else ", and so it keeps its default"
        dropped = [f"Its grid drops {which}, which it refuses on this network and data{rest}."]
    tried = tried or [({}, _criterion(source, configured.choose({}), seed))]
    finite = [index for index, (_, value) in enumerate(tried) if not math.isnan(value)]
    if not finite:
        raise Diverged(f"The loss of all {len(tried)} candidates became NaN or infinite.")
    best = max(finite, key=lambda index: tried[index][1])
    trials = [(*each, index == best) for index, each in enumerate(tried)]
    return Tuned(configured.choose(tried[best][0]), trials, dropped)


def forget_trials(cache: Cache, methods: set[str]) -> None:
    """Make these methods judge their candidates again. The candidates' networks stay."""
    for folder in list((cache.root / "trials").glob("*")) if methods else ():
        entry = cache.find("trials", folder.name, touch=False)
        if entry and entry.info.get("method") in methods:
            cache.remove("trials", folder.name)


def _criterion(source: Source, candidate: ConfiguredMethod, seed: int) -> float:
    folds = source.folds or [source]
    sizes = [len(fold.prepared.splits["validation"]) for fold in folds]
    values = [_criterion_of_fold(fold, candidate, seed) for fold in folds]
    return fmean(values, sizes) if folds[1:] else values[0]


def _criterion_of_fold(source: Source, candidate: ConfiguredMethod, seed: int) -> float:
    splits = source.prepared.splits
    outside = splits["validation_ood"] if candidate.criterion == "auroc" else None
    try:
        members = range(candidate.trained.create(source.registry).networks)
        networks = [source.network(candidate, seed, member) for member in members]
    except Diverged:
        return math.nan  # a property of the candidate, unlike a lack of memory

    def build(folder: Path) -> dict[str, Any]:
        fitted = Fitted(source, candidate, seed)
        inside, _ = fitted.predict(splits["validation"])
        if outside is None:
            predicted = inside.log_probabilities.argmax(dim=1).numpy()
            value = float((predicted == splits["validation"].labels).mean())
        else:
            value = metrics.auroc(inside.uncertainty, fitted.predict(outside)[0].uncertainty)
        return {"title": f"{fitted.title}, a candidate", "method": candidate.name, "value": value}

    key = digest(
        fit_identity(source, candidate, seed),
        [(source.key(candidate, seed, m), networks[m].stored) for m in members],
        outside and outside.digest,
    )
    return source.cache.obtain("trials", key, build).info["value"]
