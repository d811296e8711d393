"""This process's peak memory. It imports no torch, which would count towards that."""

import resource
import sys
import threading
import time
from pathlib import Path

STATUS = Path("/proc/self/status")


def peak_resident_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class UnmappedPeak:
    """The peak of the memory that no file holds. Linux keeps none, so a thread samples it."""

    def __init__(self) -> None:
        self.bytes = 0
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        while STATUS.exists():
            lines = STATUS.read_text().splitlines()
            own = [int(x.split()[1]) for x in lines if x.startswith(("RssAnon", "RssShmem"))]
            self.bytes = max(self.bytes, 1024 * sum(own))
            time.sleep(0.02)
