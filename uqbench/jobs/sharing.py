"""How many workers share a GPU. One small network leaves it waiting for Python."""

import math
import os

import torch

from uqbench.jobs.plan import Plan

MOST = 4  # beyond which they would only take turns
THREADS_EACH = 2
CONTEXT_BYTES = 2 * 10**9  # of the GPU's memory, for CUDA itself and its libraries' work
PROCESS_BYTES = 4 * 10**9  # of the host's
USABLE = 0.75  # of either memory


def workers_per_gpu(plan: Plan, gpus: list[str]) -> int:
    """1 unless there are several networks to train, and their size is known."""
    waiting = [(x, plan.untrained(x)) for x in plan.benchmarks.values()]
    jobs = sum(
        len(own) + len(x.series_jobs) * bool(plan.untrained_on_parts(x)) for x, own in waiting
    )
    most = min(
        MOST, math.ceil(jobs / len(gpus)), torch.get_num_threads() // THREADS_EACH // len(gpus)
    )
    if most < 2 or None in (steps := [x.source.step_bytes(own) for x, own in waiting]):
        return 1
    sets = [
        {id(y.data): y.data.inputs for y in x.source.prepared.splits.values()} for x, _ in waiting
    ]
    data = max(sum(x.size * x.dtype.itemsize for x in own.values()) for own in sets)
    on_gpu = CONTEXT_BYTES + data + max(filter(None, steps), default=0)
    fit = [torch.cuda.get_device_properties(gpu).total_memory / on_gpu for gpu in gpus]
    fit.append(_host_bytes() / len(gpus) / (PROCESS_BYTES + data))
    return max(1, min(most, int(USABLE * min(fit))))


def _host_bytes() -> int:
    """0 where the system does not say."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 0
