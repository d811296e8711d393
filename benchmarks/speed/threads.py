"""A suite of tiny networks under OpenMP's ways of waiting, as whole commands."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack

from .timing import Work

SPINNING = {"GOMP_SPINCOUNT": "300000"}  # libgomp's own default
METHODS = "softmax,ensemble,mahalanobis,duq"


def tiny_suite(variables: dict[str, str], busy: bool, steps: int | None) -> Work:
    """`quick` without its downloaded data, from an empty cache. `busy` adds a spinning process."""
    command = [sys.executable, "-m", "uqbench", "run", "quick", "--methods", METHODS, "--no-report"]
    command += ["--device", "cpu", *(["--max-steps", str(steps)] if steps else [])]

    def work() -> None:
        with tempfile.TemporaryDirectory(prefix="uqbench-speed-") as folder, ExitStack() as stack:
            if busy:
                other = subprocess.Popen([sys.executable, "-c", "while True: pass"])
                stack.callback(stack.enter_context(other).kill)
            own = {"UQBENCH_DATA": folder, "UQBENCH_CACHE": folder, "UQBENCH_OFFLINE": "1"}
            environment = os.environ | own | variables
            ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
        if ended.returncode:
            raise RuntimeError(f"The run failed:\n{ended.stderr.decode()}")

    return work
