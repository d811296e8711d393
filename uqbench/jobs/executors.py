"""Running a flat list of jobs on this machine."""

import multiprocessing
import os
import re
import signal
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Protocol

from uqbench.jobs.job import Job, Outcome, run_job
from uqbench.messages.progress import Progress, say
from uqbench.sources.source import Source
from uqbench.training.devices import ThisProcess

DIED = "Its process died, most likely for lack of memory."
# CUDA's libraries have their own errors for lack of memory, and for a GPU that takes one process.
_CROWDED_OUT = re.compile(rf"MemoryError|CUDA|CUBLAS|cuDNN|CUDNN|{DIED}")


class Executor(Protocol):
    def run(self, jobs: list[Job]) -> Iterator[tuple[Job, Outcome]]:
        """Yield each job as it ends, in any order."""

    def close(self) -> None: ...


class InProcess:
    """No workers, which lets a debugger in."""

    def __init__(self, sources: dict[str, Source]) -> None:
        self.sources = sources

    def run(self, jobs: list[Job]) -> Iterator[tuple[Job, Outcome]]:
        for job in jobs:
            yield job, run_job(job, source=self.sources[job.context.benchmark])

    def close(self) -> None:
        pass


class Workers:
    """One process per entry of `devices`.

    Each is a pool of its own, since a pool gives up all its jobs when one process dies, and the
    system kills a process that runs out of memory. A job that fails so on a shared GPU gets a GPU
    to itself, as do all later jobs.
    """

    def __init__(self, devices: list[str], threads: int | None = None) -> None:
        self.devices, self.threads = devices, threads
        self.pools: dict[int, ProcessPoolExecutor] = {}

    def run(self, jobs: list[Job]) -> Iterator[tuple[Job, Outcome]]:
        waiting, idle = deque(jobs), deque(range(len(self.devices)))
        running: dict[Future[Outcome], tuple[Job, int]] = {}
        crowded_out: list[Job] = []
        while (waiting and not crowded_out) or running:
            while waiting and idle and not crowded_out:
                job, worker = waiting.popleft(), idle.popleft()
                running[self._submit(job, worker)] = job, worker
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, worker = running.pop(future)
                idle.append(worker)
                try:
                    outcome = future.result()
                except BrokenProcessPool:
                    outcome = Outcome(failure=DIED)
                if outcome.failure and not (outcome.diverged or outcome.skipped):
                    # A fresh process is free of leaked memory and of a broken CUDA context.
                    self.pools.pop(worker).shutdown()
                    if self._shares(worker) and _CROWDED_OUT.search(outcome.failure):
                        crowded_out.append(job)
                        continue
                yield job, outcome
        if crowded_out:
            say("A job failed on a GPU that it shared, so one worker on each goes on.")
            self.close()
            self.devices = [*dict.fromkeys(self.devices)]
            yield from self.run([*crowded_out, *waiting])

    def _shares(self, worker: int) -> bool:
        return (device := self.devices[worker]) != "cpu" and self.devices.count(device) > 1

    def _submit(self, job: Job, worker: int) -> Future[Outcome]:
        if self.threads:
            context = job.context.model_copy(update={"threads": self.threads})
            job = job.model_copy(update={"context": context})
        if worker in self.pools:
            try:
                return self.pools[worker].submit(run_job, job, self.devices[worker])
            except BrokenProcessPool:
                pass  # it died while idle, which is not this job's failure
        company = len(self.devices) == 1, self._shares(worker)
        self.pools[worker] = ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), _start_worker, company
        )
        return self.pools[worker].submit(run_job, job, self.devices[worker])

    def close(self) -> None:
        # Every write is atomic, so there is nothing to wait for.
        for pool in self.pools.values():
            for process in list(pool._processes.values()):
                process.kill()
            pool.shutdown()
        self.pools.clear()


def _start_worker(alone: bool, shares_a_gpu: bool) -> None:
    Progress.bars_allowed, ThisProcess.shares_a_gpu = alone, shares_a_gpu
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to answer
    threading.Thread(target=_die_with_parent, daemon=True).start()


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
