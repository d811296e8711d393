"""Progress on standard error: a live bar in a terminal, a plain line now and then in a log."""

import sys
import time
from datetime import timedelta
from typing import ClassVar, Self

import rich.progress
from rich.console import Console

LOG_INTERVAL_SECONDS = 20


def say(message: str) -> None:
    """Print a line of plain text beside any live bar."""
    print(message, file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


class Progress:
    """`with Progress("decoding", total) as progress: progress.advance()`."""

    bars_allowed: ClassVar[bool] = True
    """Off while a bar is showing, and in workers that share a terminal."""

    def __init__(self, description: str, total: int, done: int = 0) -> None:
        self.description, self.total, self.done = description, total, done
        self._first: int | None = None
        self._started = self._logged = time.monotonic()
        self._bar: rich.progress.Progress | None = None

    def __enter__(self) -> Self:
        if Progress.bars_allowed and sys.stderr.isatty():
            Progress.bars_allowed = False
            self._bar = rich.progress.Progress(
                rich.progress.TextColumn("{task.description}", markup=False),
                rich.progress.BarColumn(),
                rich.progress.TaskProgressColumn(),
                rich.progress.TimeRemainingColumn(),
                console=Console(stderr=True),
                transient=True,
                refresh_per_second=2,
            )
            self._task = self._bar.add_task(self.description, total=self.total, completed=self.done)
            self._bar.start()
        return self

    def advance(self, steps: int = 1) -> None:
        self.done += steps
        if self._bar is not None:
            self._bar.update(self._task, completed=self.done)
            return
        now = time.monotonic()
        if self._first is None:  # the first step may wait for other work, such as a whole pass
            self._first, self._started, self._logged = self.done, now, now
        if now - self._logged >= LOG_INTERVAL_SECONDS and self._first < self.done < self.total:
            self._logged = now
            left = (now - self._started) * (self.total - self.done) / (self.done - self._first)
            say(f"  {self.description}: {self.done / self.total:.0%}, {duration(left)} left")

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.stop()
            Progress.bars_allowed = True
