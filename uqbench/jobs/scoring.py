"""Fitting one method and seed once, and scoring it set by set. Each step has its cache entry."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.experiment.configured import ConfiguredMethod
from uqbench.experiment.prepared import Prepared
from uqbench.inputs.subset import Subset
from uqbench.jobs.columns import PerInput, columns_of
from uqbench.jobs.fitted import Fitted, fit_identity
from uqbench.jobs.tuning import tune
from uqbench.plugins.saved import SavedMethod
from uqbench.questions.question import Step
from uqbench.runs.record import SHARED_GPU
from uqbench.sources.source import Source
from uqbench.sources.stored import WEIGHTS
from uqbench.store.cache import Cache, Entry
from uqbench.store.files import digest
from uqbench.store.tensors import Unsaveable, load_state, save_state, state_digest
from uqbench.training.devices import ThisProcess, describe_hardware, scoring_device

SCORES = "scores.safetensors"
METHOD = "method.safetensors"

Part = Callable[[Fitted], tuple[Mapping[str, Any], float | None]]
"""Gives columns, and the seconds that they took if those are a result."""


def networks_of(
    source: Source, configured: ConfiguredMethod, seed: int
) -> dict[str, tuple[ConfiguredMethod, int]]:
    """By key, the candidate and member of each network that the method is known to need.

    A host that has several networks to choose from gets further members only once it has chosen.
    """
    candidates, registry = [*configured.trained.candidates()], source.registry
    settled = configured.host and len({source.key(each, seed, 0) for each in candidates}) == 1
    least = configured.networks(registry) if settled else 1
    return {
        source.key(candidate, seed, member): (candidate, member)
        for candidate in candidates
        for member in range(max(least, candidate.create(registry).networks))
    }


def fit_key(source: Source, configured: ConfiguredMethod, seed: int) -> str:
    return digest(
        fit_identity(source, configured, seed), list(networks_of(source, configured, seed))
    )


def scores_key(fit: Entry, part: str) -> str:
    """`part` is a key of `parts_of`. No scores outlive the fit that made them."""
    return digest(fit.info["token"], part)


def parts_of(prepared: Prepared) -> dict[str, Part]:
    """What is computed with each fitted method: a set's scores, by its digest, and each step."""
    parts: dict[str, Part] = {
        each.subset.digest: partial(Fitted.columns, subset=each.subset) for each in prepared.tested
    }
    if validation := prepared.splits.get("validation"):
        parts[validation.digest] = partial(_held_out, subset=validation)
    return parts | {step_key(step): partial(_step, step) for step in prepared.steps}


def step_key(step: Step) -> str:
    return digest(step.table, step.key)


def current_fit(cache: Cache, key: str) -> Entry | None:
    """The cached fit, if it comes from the weights that the cache holds now."""
    if (fit := cache.find("fits", key)) is None:
        return None
    for network, weights in (fit.info["networks"] | fit.info["encoder"]).items():
        entry = cache.find("networks", network, check_files=False)
        if entry is None or entry.files[WEIGHTS] != weights:
            return None
    return fit


def score(source: Source, configured: ConfiguredMethod, seed: int) -> None:
    """Make whichever entries the cache lacks."""
    cache, key, parts = source.cache, fit_key(source, configured, seed), parts_of(source.prepared)
    fitted: Fitted | None = None

    def build_fit(folder: Path) -> dict[str, Any]:
        nonlocal fitted
        chosen, trials, dropped = tune(source, configured, seed)
        fitted = Fitted(source, chosen, seed)
        return {
            "title": f"{source.prepared.name}: fitted {configured.name}, seed {seed}",
            "token": uuid.uuid4().hex,
            "configured": chosen.model_dump(),
            "trials": trials,
            "dropped": dropped,
            "departures": fitted.departures(),
            "seconds": fitted.train_seconds,
            "curves": [network.curves for network in fitted.networks],
            "networks": {k: v for network in fitted.networks for k, v in network.stored.items()},
            "encoder": source.encoder(),
            "unsaveable": _save(fitted, folder / METHOD) if cache.lasting else "It was not kept.",
            "largest_loss": fitted.largest_loss,
        }

    def build_scores(part: str, folder: Path) -> dict[str, Any]:
        nonlocal fitted
        fitted = fitted or _refitted(source, fit, seed)
        columns, seconds = parts[part](fitted)
        save_state(folder / SCORES, dict(columns))
        shared = ThisProcess.shares_a_gpu or any(each.shared for each in fitted.networks)
        hardware = describe_hardware(source.device) + SHARED_GPU * shared
        info: dict[str, Any] = {"title": fitted.title, "seconds": seconds, "hardware": hardware}
        if part == (test := source.prepared.splits["test"]).digest:
            info["failed_assumption"] = unfit = fitted.failed_assumption(test)
            info["departures"] = [unfit] if unfit and fitted.method.paper else []  # in its premise
        return info

    if cache.find("fits", key) and not current_fit(cache, key):
        cache.remove("fits", key)
    fit = cache.obtain("fits", key, build_fit)
    for part in parts:
        cache.obtain("scores", scores_key(fit, part), partial(build_scores, part))


def _save(fitted: Fitted, path: Path) -> str | None:
    """Why the method cannot be saved, if it cannot. Its scores count all the same."""
    try:
        saved = SavedMethod.of(fitted.method)
        # The weights have entries of their own, unless fitting has changed them.
        unchanged = all(
            state_digest(weights)
            == state_digest(load_state(fitted.source.cache.root / "networks" / key / WEIGHTS))
            for network, weights in zip(fitted.networks, saved.models, strict=False)
            for key in network.stored
        )
        replace(saved, models=[] if unchanged else saved.models).write(path)
    except Unsaveable as error:
        return str(error)
    return None


def _refitted(source: Source, fit: Entry, seed: int) -> Fitted:
    """The method as it was saved, if it then repeats scores that it gave. Else, a new fit."""
    chosen = ConfiguredMethod.model_validate(fit.info["configured"])
    for each in () if fit.info["unsaveable"] else source.prepared.tested:
        if entry := source.cache.find("scores", scores_key(fit, each.subset.digest)):
            state = SavedMethod.read(fit.folder / METHOD, scoring_device(source.device)).fitted
            fitted = Fitted(source, chosen, seed, state)
            fitted.largest_loss = fit.info["largest_loss"]
            try:
                again = fitted.columns(each.subset, batches=1)[0]
            except Exception:  # it keeps what it fits somewhere else than in its state
                break
            stored = load_state(entry.folder / SCORES)
            if all(np.array_equal(v, stored[k][: len(v)]) for k, v in again.items()):
                return fitted
            break
    return Fitted(source, chosen, seed)


def _held_out(fitted: Fitted, subset: Subset) -> tuple[PerInput, float | None]:
    prediction, seconds = fitted.held_out  # with the time, as these inputs may be the test set
    return columns_of(prediction, subset.labels, fitted.largest_loss), seconds


def _step(step: Step, fitted: Fitted) -> tuple[Mapping[str, Any], None]:
    return step.compute(fitted), None
