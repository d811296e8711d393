"""A job: plain data that any process can run."""

import multiprocessing
import os
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Literal

import torch
from pydantic import BaseModel, ConfigDict, Field

from uqbench.experiment.configured import ConfiguredMethod
from uqbench.experiment.preparing import prepare
from uqbench.experiment.schema import Benchmark
from uqbench.fast import prepare_process
from uqbench.jobs.scoring import current_fit, fit_key, parts_of, score, scores_key
from uqbench.jobs.series import ROUNDS, cached_rounds, run_series, series_key
from uqbench.messages.errors import Unmet
from uqbench.plugins.registry import load_registry
from uqbench.sources.opening import open_source
from uqbench.sources.source import Source
from uqbench.store import variants
from uqbench.store.cache import Cache, Entry
from uqbench.store.files import digest
from uqbench.training.devices import choose_device
from uqbench.training.loop import Diverged


class JobContext(BaseModel):
    """What the jobs of one benchmark share."""

    model_config = ConfigDict(frozen=True)

    benchmark: str
    spec: str
    """Its table in the suite, as JSON."""
    base: Path
    skip_missing: bool
    plugins: tuple[Path, ...]
    data: Path
    cache: Path
    device: str
    threads: int | None


class Job(BaseModel):
    kind: Literal["networks", "fits", "rounds"]
    entry: str
    """With `kind`, the cache entry that it makes."""
    parts: list[str] = []
    """The sets that it then scores with a fit."""
    title: str
    context: JobContext
    label: str
    configured: ConfiguredMethod
    seed: int
    member: int = 0
    series: int = 0
    """Which of the benchmark's series it runs, from `entry` on."""
    rounds: int = 0
    settled: dict[str, str] = Field(default_factory=variants.settled.copy)
    """The keys that the plan has chosen for the code."""

    @property
    def key(self) -> str:
        return digest(self.entry, self.parts, self.rounds)

    def made(self, cache: Cache) -> list[Entry] | None:
        """Its entry and those of its parts or further rounds, if the cache has them all."""
        if self.kind == ROUNDS:
            found = [*islice(cached_rounds(cache, self.entry), self.rounds)]
            return found if len(found) == self.rounds else None
        fits = self.kind == "fits"
        if not (
            own := current_fit(cache, self.entry) if fits else cache.find(self.kind, self.entry)
        ):
            return None
        parts = [cache.find("scores", scores_key(own, part)) for part in self.parts]
        return [own, *filter(None, parts)] if all(parts) else None


@dataclass(frozen=True)
class Outcome:
    seconds: float = 0
    failure: str | None = None
    traceback: str = ""
    diverged: bool = False
    skipped: bool = False


def run_job(job: Job, device: str | None = None, source: Source | None = None) -> Outcome:
    """Make the job's cache entries. `device` picks one of several GPUs."""
    started = time.monotonic()
    variants.settled.update(job.settled)
    try:
        if job.context.threads:
            torch.set_num_threads(job.context.threads)
        source = source or _source(job.context, device or job.context.device)
        if job.kind != ROUNDS:
            source = source.serving(job.configured)
        if source.device.type == "cuda":
            torch.cuda.set_device(source.device.index or 0)
        if job.kind == "networks":
            _require_unchanged(job, source.key(job.configured, job.seed, job.member), [])
            source.network(job.configured, job.seed, job.member, job.label)
        elif job.kind == ROUNDS:
            series = source.prepared.series[job.series]
            _require_unchanged(job, series_key(source, series, job.configured, job.seed), [])
            run_series(source, series, job.configured, job.seed)
        else:
            parts = list(parts_of(source.prepared))
            _require_unchanged(job, fit_key(source, job.configured, job.seed), parts)
            score(source, job.configured, job.seed)
    except Unmet as error:
        return Outcome(failure=str(error), skipped=True)
    except (Exception, SystemExit) as error:
        reason = f"{type(error).__name__}: {error}".strip()
        return Outcome(0, reason, traceback.format_exc(), isinstance(error, Diverged))
    return Outcome(time.monotonic() - started)


def inspect_apart(context: JobContext, device: str) -> None:
    """`Source.inspect` in a process that then ends, and so leaves no memory taken on a GPU."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(_inspect, context, device).result()


def _inspect(context: JobContext, device: str) -> None:
    _source(context, device).inspect()


@lru_cache(maxsize=1)  # jobs come benchmark by benchmark
def _source(context: JobContext, device: str) -> Source:
    prepare_process()
    os.environ.update(UQBENCH_DATA=str(context.data), UQBENCH_CACHE=str(context.cache))
    # The process that planned the job has fetched all that can be had.
    os.environ["UQBENCH_OFFLINE"] = "1"
    registry = load_registry(context.plugins)
    spec = Benchmark.model_validate_json(context.spec)
    prepared = prepare(context.benchmark, spec, registry, context.base, context.skip_missing)
    return open_source(prepared, registry, Cache(context.cache), choose_device(device))


def _require_unchanged(job: Job, entry: str, parts: list[str]) -> None:
    if (entry, parts) != (job.entry, job.parts):
        raise RuntimeError(
            "The code, the libraries or the data differ from when this run started. Run it again."
        )
