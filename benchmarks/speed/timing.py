"""Time rival pieces of work in turns, each in a process of its own.

Turns expose all sides to the same drift in the machine's speed. Separate processes keep one
side's allocator settings from another, and give each its own peak memory.
"""

import math
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch

from .resident import UnmappedPeak, peak_resident_bytes

Work = Callable[[], object]


@dataclass(frozen=True)
class Side:
    label: str
    prepare: Callable[[], Work]
    """Runs once in the side's process, off the clock, and returns the work to time."""
    target: float | None = None
    units: int = 1
    """How many steps one call makes, if its time is to be given per step."""


@dataclass(frozen=True)
class Comparison:
    """The first side is the reference for the others."""

    title: str
    sides: list[Side]
    rounds: int
    warm_ups: int = 1
    speed_up: bool = False
    """If set, ratios and targets say how many times faster. Otherwise, how many times as long."""
    check: Callable[[list[Any]], None] | None = None
    """Gets what each side's work returns, and raises if the sides did not do the same."""
    most_unmapped_bytes: int | None = None
    """If set, peak memory leaves out mapped files, and a side with a target may take this much."""


@dataclass(frozen=True)
class Measurement:
    side: Side
    seconds: list[float]
    ratios: list[float]
    """To the reference's time in the same round."""
    peak_bytes: int


def measure(comparison: Comparison) -> list[Measurement]:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["uqbench.benchmarks.speed.workloads"])  # import torch only once
    sides = comparison.sides
    seconds: list[list[float]] = [[] for _ in sides]
    with ExitStack() as stack:
        workers = [stack.enter_context(ProcessPoolExecutor(1, context)) for _ in sides]
        for worker, side in zip(workers, sides, strict=True):
            if comparison.most_unmapped_bytes:
                worker.submit(_watch_memory).result()
            worker.submit(_prepare, side.prepare, comparison.warm_ups).result()
        turns = list(zip(workers, sides, seconds, strict=True))
        for _ in range(comparison.rounds):
            for worker, side, times in turns:
                times.append(worker.submit(_time).result() / side.units)
            turns.reverse()
        if comparison.check:
            comparison.check([worker.submit(_last_result).result() for worker in workers])
        peaks = [worker.submit(_finish).result() for worker in workers]
    power = -1 if comparison.speed_up else 1
    return [
        Measurement(
            side, times, [(a / b) ** power for a, b in zip(times, seconds[0], strict=True)], peak
        )
        for side, times, peak in zip(sides, seconds, peaks, strict=True)
    ]


def misses_target(comparison: Comparison, measurement: Measurement) -> bool:
    ratio, target = statistics.median(measurement.ratios), measurement.side.target
    if target is None:
        return False
    too_large = measurement.peak_bytes > (comparison.most_unmapped_bytes or math.inf)
    return too_large or (ratio < target if comparison.speed_up else ratio > target)


_work: list[Work] = []  # in a side's process: its one piece of work
_results: list[object] = []  # and what that last returned
_unmapped: list[UnmappedPeak] = []


def _watch_memory() -> None:
    _unmapped.append(UnmappedPeak())


def _prepare(prepare: Callable[[], Work], warm_ups: int) -> None:
    torch.manual_seed(0)
    _work.append(prepare())
    for _ in range(warm_ups):
        _time()


def _time() -> float:
    start = time.perf_counter()
    _results[:] = [_work[0]()]
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def _last_result() -> object:
    return _results[0]


def _finish() -> int:
    """Let go of the work, and give the peak memory: the GPU's if one was used."""
    _work.clear()
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated()
    return _unmapped[0].bytes if _unmapped else peak_resident_bytes()
