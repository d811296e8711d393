"""How many workers share a GPU. One small network leaves it waiting for Python."""

import math
import os

import torch

from uqbench.experiment.prepared import Prepared
from uqbench.jobs.plan import Plan

MOST = 4  # beyond which they would only take turns
THREADS_EACH = 2
CONTEXT_BYTES = 2 * 10**9  # of the GPU's memory, for CUDA itself and its libraries' work
PROCESS_BYTES = 4 * 10**9  # of the host's
USABLE = 0.75  # of either memory


def workers_per_gpu(plan: Plan, gpus: list[str]) -> int:
    """1 unless there are several networks to train, and their size is known."""
    benchmarks = [*plan.benchmarks.values()]
    untrained = [plan.untrained(each) for each in benchmarks]
    jobs = sum(map(len, untrained))
    jobs += sum(len(each.series_jobs) for each in benchmarks if plan.untrained_on_parts(each))
    cores = torch.get_num_threads() // THREADS_EACH
    if (most := min(MOST, math.ceil(jobs / len(gpus)), cores // len(gpus))) < 2:
        return 1
    steps = [x.source.step_bytes(own) for x, own in zip(benchmarks, untrained, strict=True)]
    if None in steps:
        return 1
    data = max(_data_bytes(each.source.prepared) for each in benchmarks)
    on_gpu = CONTEXT_BYTES + data + max(filter(None, steps), default=0)
    fit = [torch.cuda.get_device_properties(gpu).total_memory / on_gpu for gpu in gpus]
    fit.append(_host_bytes() / len(gpus) / (PROCESS_BYTES + data))
    return max(1, min(most, int(USABLE * min(fit))))


def _data_bytes(prepared: Prepared) -> int:
    arrays = {id(each.data): each.data.inputs for each in prepared.splits.values()}
    return sum(each.size * each.dtype.itemsize for each in arrays.values())


def _host_bytes() -> int:
    """0 where the system does not say."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 0
