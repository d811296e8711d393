"""Commands that end in time, with every process that they started."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import IO

GRACE_SECONDS = 10  # between Ctrl-C and the kill


class OutOfTime(Exception):
    pass


class Deadline:
    def __init__(self, seconds: float, environment: dict[str, str]) -> None:
        self._end, self._environment = time.monotonic() + seconds - GRACE_SECONDS, environment

    def python(self, *arguments: object, output: IO[str] | None = None, **variables: str) -> int:
        """Its exit code."""
        if (left := self._end - time.monotonic()) <= 0:
            raise OutOfTime
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=os.environ | self._environment | variables,
            stdout=output,
            start_new_session=True,
            # In the background of a shell, Ctrl-C would be inherited as ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        try:
            return process.wait(None if left == float("inf") else left)
        except subprocess.TimeoutExpired:
            raise OutOfTime from None
        finally:
            for number in signal.SIGINT, signal.SIGKILL:
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, number)
                    process.wait(GRACE_SECONDS / 2)
