"""How long users wait for whole commands: `python -m uqbench.benchmarks.speed.waiting [CASE...]`.

Each case starts from an empty cache. Memory is the peak of all of a command's processes together,
and is read from /proc, so this needs Linux.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import torch

from uqbench.training.devices import describe_hardware

PLUGIN = """
from uqbench import PostHoc

class MaxLogit(PostHoc):
    name = "max-logit"

    def uncertainty(self, outputs):
        return -outputs.logits.amax(dim=1)
"""
# One training and four scorings for each seed.
MANY_JOBS = """
seeds = 100
methods = ["softmax", "mahalanobis", "energy", "max-probability"]
benchmarks.digits = {train = "digits", backbone = "mlp", epochs = 3}
"""


FAST_LOOP = """
methods = [
    "softmax", "max-probability", "energy", "mahalanobis", "relative-mahalanobis", "knn", "vim",
    "react", "ash", "dice", "scale", "gen", "nci", "she", "fdbd",
]
[benchmarks.cifar10]
train = "cifar10"
ood = ["svhn", "cifar100"]
backbone = "resnet20"
mean = [0.485, 0.456, 0.406]
deviation = [0.229, 0.224, 0.225]
"""
CHECKPOINT = "resnet20-cifar10-0.safetensors"


def resident_bytes(pid: int) -> int:
    """Of a process and its descendants. A page that two of them share is split between them."""
    total = 0
    with suppress(OSError, StopIteration):  # it has just ended
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        total = 1024 * int(next(line for line in lines if line.startswith("Pss:")).split()[1])
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(resident_bytes(int(child)) for child in children.read_text().split())
    return total


def measure(title: str, target: str, folder: Path, *arguments: str, **environment: str) -> float:
    command = [sys.executable, "-m", "uqbench", "run", *arguments]
    variables = os.environ | {"UQBENCH_CACHE": str(folder / "cache")} | environment
    started, peak = time.monotonic(), 0
    with (folder / "log").open("a") as log:
        process = subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log)
        while process.returncode is None:
            peak = max(peak, resident_bytes(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
    if process.returncode:
        sys.exit((folder / "log").read_text())
    seconds = time.monotonic() - started
    print(f"| {title} | {seconds:.0f} s | {peak / 1e9:.1f} GB | {target} |", flush=True)
    return seconds


def no_data(folder: Path) -> None:
    nothing = {"UQBENCH_DATA": str(folder / "data"), "UQBENCH_OFFLINE": "1"}
    measure("`quick` with no data", "2 min", folder, "quick", **nothing)


def quick(folder: Path) -> None:
    measure("`quick`", "15 min, 3 GB", folder, "quick")
    measure("`quick` again", "20 s", folder, "quick")
    (folder / "max_logit.py").write_text(PLUGIN)
    measure(
        "`quick` with a new post-hoc plugin", "30 s", folder, "quick", "--plugin", "max_logit.py"
    )


def many_jobs(folder: Path) -> None:
    (folder / "many.toml").write_text(MANY_JOBS)
    measure("A suite of 500 tiny jobs", "", folder, "many.toml")
    measure("The 500 jobs again", "30 s", folder, "many.toml")


def fast_loop(folder: Path) -> None:
    """Edits to a plugin beside 15 rivals. UQBENCH_TEST_MODELS names the checkpoint's folder."""
    checkpoint = Path(os.environ.get("UQBENCH_TEST_MODELS", ""), CHECKPOINT).absolute()
    if not checkpoint.is_file():
        print(f"| The fast loop needs $UQBENCH_TEST_MODELS/{CHECKPOINT} | | | |")
        return
    (folder / "loop.toml").write_text(FAST_LOOP)

    def edited(edit: int, title: str, target: str, *flags: str) -> float:
        text = PLUGIN.replace("max-logit", "mine").replace("return", f"return {edit} +")
        (folder / "mine.py").write_text(text)
        given = "--checkpoint", str(checkpoint), "--plugin", "mine.py"
        return measure(title, target, folder, "loop.toml", *given, *flags)

    edited(0, "A plugin and 15 rivals on CIFAR-10, with `--limit 2000`", "", "--limit", "2000")
    edited(0, "… in full", "")
    drawn = edited(1, "… after an edit", "")
    quick = edited(2, "… after an edit, with `--no-report`", "10 s", "--no-report")
    print(f"| … as a share of the time with a report | {quick / drawn:.2f} | | 0.5 |")


def main() -> None:
    cases = {
        "no-data": no_data,
        "quick": quick,
        "many-jobs": many_jobs,
        "fast-loop": fast_loop,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"out of {', '.join(cases)}")
    parser.add_argument("--keep", type=Path, help="a new folder to leave the runs in")
    arguments = parser.parse_args()
    for name in set(arguments.cases) - set(cases):
        parser.error(f"unknown case {name!r}")
    print("| Command | Time | Peak memory | Target |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.cases or cases:
            folder = (arguments.keep or Path(scratch)).absolute() / name
            folder.mkdir(parents=True)
            cases[name](folder)
    print(f"\n{describe_hardware(torch.device('cpu'))}")


if __name__ == "__main__":
    main()
