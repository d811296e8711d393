"""Choosing options from a grid, on validation data alone."""

import math
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from uqbench.experiment.configured import ConfiguredMethod
from uqbench.interface.method import Method
from uqbench.jobs.fitted import Fitted, fit_identity
from uqbench.messages.errors import BadInput, Unmet
from uqbench.sources.source import Source
from uqbench.statistics import metrics
from uqbench.store.cache import Cache
from uqbench.store.files import digest
from uqbench.training.loop import Diverged

Choice = dict[str, Any]
Trial = tuple[Choice, float, bool]  # the options, the criterion, and whether it won


class Tuned(NamedTuple):
    configured: ConfiguredMethod
    trials: list[Trial]
    dropped: list[str]
    """Sentences for the candidates that could not be tried as they are, if there are any."""


def tune(source: Source, configured: ConfiguredMethod, seed: int) -> Tuned:
    """The best candidate for this seed, the first of any that tie, and how each one did.

    The method may refuse a candidate, as when the network is too narrow for it. One of its
    published grid is then scaled to fit, if the method says how. Any other is dropped. If all are,
    the method keeps the options that it would have without a grid.
    """
    host = None
    if configured.host:
        # The host is tuned for its own score, so `knn@duq` has the very network of `duq`.
        host = tune(source, configured.host, seed)
        configured = configured.model_copy(update={"host": host.configured})
    if not configured.grid:
        return host._replace(configured=configured) if host else Tuned(configured, [], [])
    tried, refused = _try(source, configured, configured.choices(), seed)
    scaled = [(each, _scaled(source, configured, each, seed)) for each in refused]
    others = [new for _, new in scaled if new not in configured.choices()]
    distinct = [new for at, new in enumerate(others) if new not in others[:at]]
    tried += _try(source, configured, distinct, seed)[0]
    dropped = _changes(scaled, [choice for choice, _ in tried])
    tried = tried or [({}, _criterion(source, configured.choose({}), seed, _Fits()))]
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


def _try(
    source: Source, configured: ConfiguredMethod, choices: list[Choice], seed: int
) -> tuple[list[tuple[Choice, float]], list[Choice]]:
    """The criterion of each choice that the method takes, and those that it refuses."""
    tried, refused, fits = [], [], _Fits()
    for choice in choices:
        try:
            tried.append((choice, _criterion(source, configured.choose(choice), seed, fits)))
        except Unmet:
            raise
        except BadInput:
            refused.append(choice)
    return tried, refused


def _scaled(source: Source, configured: ConfiguredMethod, choice: Choice, seed: int) -> Choice:
    """In proportion to the training data and its features. Values that a user listed stay."""
    candidate, fold = configured.choose(choice), (source.folds or [source])[0]
    method, train = candidate.create(source.registry), fold.prepared.splits.get("train")
    if train is None or type(method).scaled_options is Method.scaled_options:
        return choice
    published = method.grid_for(len(source.prepared.classes))
    width = fold.network(candidate, seed, 0).outputs(train)[0].features.shape[1]
    return choice | {
        key: value
        for key, value in method.scaled_options(len(train), width).items()
        if key in choice and configured.grid[key] == published.get(key)
    }


def _changes(refused: list[tuple[Choice, Choice]], tried: list[Choice]) -> list[str]:
    """What became of the refused candidates, each of which comes with its scaled form."""

    def words(choice: Choice) -> str:
        return ", ".join(f"{key} = {value}" for key, value in choice.items())

    def listed(items: list[str]) -> str:
        return "; ".join(items[:8]) + ("; …" if len(items) > 8 else "")

    sentences = []
    if scaled := [f"{words(new)} for {words(old)}" for old, new in refused if new in tried]:
        sentences.append(
            f"Its published grid is scaled to fit this network and data: it tries {listed(scaled)}."
        )
    if lost := listed([words(old) for old, new in refused if new not in tried]):
        rest = "" if tried else ", and so it keeps its default"
        sentences.append(f"Its grid drops {lost}, which it refuses on this network and data{rest}.")
    return sentences


class _Fits:
    """Keeps each fold's latest fit, if it can serve the next candidate too."""

    def __init__(self) -> None:
        self._latest: dict[Source, tuple[object, Fitted]] = {}

    def of(self, source: Source, candidate: ConfiguredMethod, seed: int) -> Fitted:
        method = candidate.create(source.registry)
        if candidate.host or "training" in method.needs or not (names := method.unfitted_options):
            return Fitted(source, candidate, seed)
        key = candidate.choose(dict.fromkeys(names))
        if source not in self._latest or self._latest[source][0] != key:
            self._latest.pop(source, None)
            self._latest[source] = key, Fitted(source, candidate, seed)
        fitted = self._latest[source][1]
        vars(fitted.method).update({name: getattr(method, name) for name in names})
        return fitted


def _criterion(source: Source, candidate: ConfiguredMethod, seed: int, fits: _Fits) -> float:
    folds = source.folds or [source]
    sizes = [len(fold.prepared.splits["validation"]) for fold in folds]
    values = [_criterion_of_fold(fold, candidate, seed, fits) for fold in folds]
    return fmean(values, sizes) if folds[1:] else values[0]


def _criterion_of_fold(
    source: Source, candidate: ConfiguredMethod, seed: int, fits: _Fits
) -> float:
    splits = source.prepared.splits
    outside = splits["validation_ood"] if candidate.criterion == "auroc" else None
    try:
        members = range(candidate.trained.create(source.registry).networks)
        networks = [source.network(candidate, seed, member) for member in members]
    except Diverged:
        return math.nan  # a property of the candidate, unlike a lack of memory

    def build(folder: Path) -> dict[str, Any]:
        fitted = fits.of(source, candidate, seed)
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
