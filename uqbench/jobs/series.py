"""Running a question's series for one method and seed. Each round has its cache entry."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from uqbench.experiment.configured import ConfiguredMethod
from uqbench.inputs.subset import Subset
from uqbench.jobs.refitting import Refitted
from uqbench.jobs.scoring import SCORES, fit_key
from uqbench.questions.question import Series
from uqbench.sources.source import Source
from uqbench.store.cache import Cache, Entry
from uqbench.store.files import digest
from uqbench.store.tensors import load_state, save_state
from uqbench.training.devices import describe_hardware

ROUNDS = "rounds"


def series_key(source: Source, series: Series, configured: ConfiguredMethod, seed: int) -> str:
    """That of the first round."""
    return digest(fit_key(source, configured, seed), source.identity_of_parts, series.key)


def cached_rounds(cache: Cache, key: str) -> Iterator[Entry]:
    """From the first on, for as long as the cache has them."""
    while entry := cache.find(ROUNDS, key):
        yield entry
        key = _following(entry)


def results_of(entry: Entry) -> dict[str, Any]:
    return load_state(entry.folder / SCORES)


def run_series(source: Source, series: Series, configured: ConfiguredMethod, seed: int) -> None:
    """Make whichever rounds the cache lacks."""
    earlier: list[dict[str, Any]] = []

    def build(folder: Path) -> dict[str, Any]:
        departures: list[str] = []

        def refit(labelled: Subset) -> Refitted:
            refitted = Refitted(source, configured, seed, labelled)
            departures.extend(refitted.departures())
            return refitted

        save_state(folder / SCORES, dict(series.next_round(refit, seed, earlier)))
        title = f"{source.prepared.name}: round {len(earlier)} of {configured.name}, seed {seed}"
        hardware = describe_hardware(source.device)
        return {"title": title, "hardware": hardware, "departures": departures}

    key = series_key(source, series, configured, seed)
    for _ in range(series.rounds):
        entry = source.cache.obtain(ROUNDS, key, build)
        earlier.append(results_of(entry))
        key = _following(entry)


def _following(entry: Entry) -> str:
    """A round counts only after the very results that it started from."""
    return digest(entry.folder.name, entry.files)
