"""Running a flat list of jobs on this machine."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Protocol

from uqbench.jobs.job import Job, Outcome, run_job
from uqbench.messages.progress import Progress
from uqbench.sources.source import Source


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
    system kills a process that runs out of memory.
    """

    def __init__(self, devices: list[str]) -> None:
        self.devices = devices
        self.pools: dict[int, ProcessPoolExecutor] = {}

    def run(self, jobs: list[Job]) -> Iterator[tuple[Job, Outcome]]:
        waiting, idle = deque(jobs), deque(range(len(self.devices)))
        running: dict[Future[Outcome], tuple[Job, int]] = {}
        while waiting or running:
            while waiting and idle:
                job, worker = waiting.popleft(), idle.popleft()
                running[self._submit(job, worker)] = job, worker
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, worker = running.pop(future)
                idle.append(worker)
                try:
                    outcome = future.result()
                except BrokenProcessPool:
                    outcome = Outcome(failure="Its process died, most likely for lack of memory.")
                if outcome.failure and not (outcome.diverged or outcome.skipped):
                    # A fresh process is free of leaked memory and of a broken CUDA context.
                    self.pools.pop(worker).shutdown()
                yield job, outcome

    def _submit(self, job: Job, worker: int) -> Future[Outcome]:
        if worker in self.pools:
            try:
                return self.pools[worker].submit(run_job, job, self.devices[worker])
            except BrokenProcessPool:
                pass  # it died while idle, which is not this job's failure
        self.pools[worker] = ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), _start_worker, (len(self.devices) == 1,)
        )
        return self.pools[worker].submit(run_job, job, self.devices[worker])

    def close(self) -> None:
        # Every write is atomic, so there is nothing to wait for.
        for pool in self.pools.values():
            for process in list(pool._processes.values()):
                process.kill()
            pool.shutdown()
        self.pools.clear()


def _start_worker(alone: bool) -> None:
    Progress.bars_allowed = alone
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to answer
    threading.Thread(target=_die_with_parent, daemon=True).start()


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
