"""A job: plain data that any process can run."""

import os
import time
import traceback
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

import torch
from pydantic import BaseModel, ConfigDict

from uqbench.cache import Cache
from uqbench.data.prepared import prepare
from uqbench.fast import prepare_process
from uqbench.jobs.contenders import Contender
from uqbench.jobs.scoring import score, score_key
from uqbench.jobs.trained import Networks
from uqbench.plugins import load_registry
from uqbench.suite import Benchmark
from uqbench.training import Diverged


class Setting(BaseModel):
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
    kind: Literal["networks", "scores"]
    key: str
    """With `kind`, the cache entry that it makes."""
    title: str
    setting: Setting
    label: str
    contender: Contender
    seed: int
    member: int = 0


@dataclass(frozen=True)
class Outcome:
    seconds: float = 0
    failure: str | None = None
    traceback: str = ""
    diverged: bool = False


def run_job(job: Job, device: str | None = None, networks: Networks | None = None) -> Outcome:
    """Make the job's cache entry. `device` picks one of several GPUs."""
    started = time.monotonic()
    try:
        prepare_process()
        if job.setting.threads:
            torch.set_num_threads(job.setting.threads)
        networks = networks or _networks(job.setting, device or job.setting.device)
        if networks.device.type == "cuda":
            torch.cuda.set_device(networks.device.index or 0)
        if job.kind == "networks":
            _require_unchanged(job, networks.key(job.contender, job.seed, job.member))
            networks.obtain(job.contender, job.seed, job.member, job.label)
        else:
            _require_unchanged(job, score_key(networks, job.contender, job.seed))
            score(networks, job.contender, job.seed)
    except (Exception, SystemExit) as error:
        reason = f"{type(error).__name__}: {error}".strip()
        return Outcome(0, reason, traceback.format_exc(), isinstance(error, Diverged))
    return Outcome(time.monotonic() - started)


@lru_cache(maxsize=1)  # jobs come benchmark by benchmark
def _networks(setting: Setting, device: str) -> Networks:
    os.environ.update(UQBENCH_DATA=str(setting.data), UQBENCH_CACHE=str(setting.cache))
    # The process that planned the job has fetched all that can be had.
    os.environ["UQBENCH_OFFLINE"] = "1"
    registry = load_registry(setting.plugins)
    spec = Benchmark.model_validate_json(setting.spec)
    prepared = prepare(setting.benchmark, spec, registry, setting.base, setting.skip_missing)
    return Networks(prepared, registry, Cache(setting.cache), torch.device(device))


def _require_unchanged(job: Job, key: str) -> None:
    if key != job.key:
        raise RuntimeError(
            "The code, the libraries or the data differ from when this run started. Run it again."
        )
