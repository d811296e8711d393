"""A run's fitted method, as the cache holds it."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from uqbench.jobs.scoring import METHOD, SCORES, scores_key
from uqbench.messages.errors import BadInput
from uqbench.plugins.saved import SavedMethod
from uqbench.runs.record import BenchmarkRecord, Provenance, ScoreRecord
from uqbench.sources.stored import WEIGHTS
from uqbench.statistics.threshold import SCORE_TOLERANCE
from uqbench.store.cache import Cache, Entry
from uqbench.store.tensors import load_state


def stale(reason: str, origin: Provenance) -> BadInput:
    return BadInput(f"{reason} Rebuild them with this command, then export:\n  {origin.command}")


def fitted_in_cache(
    job: ScoreRecord, benchmark: BenchmarkRecord, samples: pd.DataFrame, origin: Provenance
) -> tuple[SavedMethod, dict[str, Any] | None]:
    """The method, and the weights of any frozen encoder."""
    cache = Cache()

    def cached(kind: str, key: str) -> Entry:
        if entry := cache.find(kind, key):
            return entry
        if (cache.root / kind / key).exists():
            # It is damaged, and a run with cached scores would not look.
            with suppress(OSError):  # the cache may be read-only
                cache.remove(kind, key)
        raise stale(f"The weights are no longer in the cache {cache.root}.", origin)

    def weights(key: str, content: str | None = None) -> dict[str, Any]:
        if content not in (None, (entry := cached("networks", key)).files[WEIGHTS]):
            raise stale("The cached weights are not the ones that were scored.", origin)
        return load_state(entry.folder / WEIGHTS)

    fit = cached("fits", job.key)
    if reason := fit.info["unsaveable"]:
        raise BadInput(f"{job.method} cannot be exported: {reason}")
    saved, encoder = SavedMethod.read(fit.folder / METHOD), next(iter(fit.info["encoder"]), "")
    scores = cached("scores", scores_key(fit, benchmark.splits["test"].digest))
    test = load_state(scores.folder / SCORES)["uncertainty"]
    if not np.allclose(test, samples["uncertainty"][~samples["is_ood"]], SCORE_TOLERANCE):
        raise stale("The cached weights are not the ones behind this report.", origin)
    models = saved.models or [weights(*each) for each in fit.info["networks"].items()]
    return replace(saved, models=models), weights(encoder) if encoder else None
