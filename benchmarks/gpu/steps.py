"""The steps of a GPU's check. Each gives its part of the verdict, or raises."""

import os
import re
from collections import Counter
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import torch

from . import ledger
from .deadline import Deadline

TESTS, PUBLISH = Path("tests/gpu"), Path("reports/published/publish.py")
SUITE = "paper-cifar10"
TINY = ("--limit", 200, "--max-steps", 2, "--workers", 2)
MOST_TEST_PROCESSES, BYTES_EACH = 8, 4 * 10**9
PASSED, NONE_LEFT = 0, 5  # pytest's exit codes


class Failed(Exception):
    """The message goes into the verdict."""


@dataclass(frozen=True)
class Steps:
    deadline: Deadline
    out: Path
    progress: Path
    """A folder that belongs to this code and this hardware."""
    rehearsal: bool

    def tests(self) -> str:
        noted = self.progress / "tests.txt"
        command = ["-m", "pytest", "-q", "-m", "gpu", "-p", ledger.__name__, TESTS]
        if find_spec("xdist"):
            command += ["--numprocesses", str(self._test_processes())]
        variables = {ledger.VARIABLE: str(noted), "OMP_NUM_THREADS": "1" if self.rehearsal else "2"}
        code = self.deadline.python(*command, output=None, **variables)
        found = ledger.outcomes(noted)
        counts = Counter(found.values())
        lines = [", ".join(f"{count} {outcome}" for outcome, count in counts.items()) + ".", ""]
        lines += [f"- {x.title()}: `{test}`" for test, x in found.items() if x != "passed"]
        if code not in (PASSED, NONE_LEFT) or counts["failed"] or not counts["passed"]:
            raise Failed("\n".join([f"pytest ended with the code {code}.", *lines[not found :]]))
        return "\n".join(lines)

    def speed(self, row: str) -> str:
        """A missed target is a result too."""
        printed = self.progress / f"{row}.log"
        with printed.open("w", encoding="utf-8") as output:
            command = "-m", "uqbench.benchmarks.speed", row, *["--smoke"] * self.rehearsal
            code = self.deadline.python(*command, output=output, PYTHONIOENCODING="utf-8")
        table = printed.read_text(encoding="utf-8")
        print(table, flush=True)
        if not re.search(r"\d× faster", table) or (code and "**missed**" not in table):
            raise Failed(f"The benchmark ended with the code {code}.")
        return table

    def suite(self) -> str:
        run, flags = self.out / SUITE, ("cpu", *TINY) if self.rehearsal else ("cuda",)
        command = "-m", "uqbench", "run", SUITE, "--out", run, "--device", *flags
        code = self.deadline.python(*command)
        if code := code or self.deadline.python(PUBLISH, run, self.progress / SUITE, "--overwrite"):
            raise Failed(f"The run ended with the code {code}, and printed why.")
        return f"[Its report]({SUITE}/report.md) has the results."

    def _test_processes(self) -> int:
        cores = len(os.sched_getaffinity(0))
        if self.rehearsal:
            return min(MOST_TEST_PROCESSES, cores)
        memory = torch.cuda.get_device_properties(0).total_memory
        return max(1, min(MOST_TEST_PROCESSES, cores // 2, memory // BYTES_EACH))
