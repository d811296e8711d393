"""Runs the steps in order, keeps those that are done, and writes the verdict."""

import math
import signal
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated
from zipfile import ZIP_DEFLATED, ZipFile

import torch
import typer

import uqbench
from uqbench.store.files import digest, file_digest, replacing, write_bytes
from uqbench.training.devices import describe_hardware, unused_gpu

from .deadline import Deadline, OutOfTime
from .steps import PUBLISH, SUITE, TESTS, Failed, Steps

VERDICT, ARCHIVE = "gpu-check.md", "gpu-check.zip"
FAILED, BAD_INPUT, UNFINISHED = 1, 2, 3
REHEARSAL = "**A rehearsal on the CPU, at a tiny size. It says nothing about any GPU.**"


def main(
    minutes: Annotated[
        float | None, typer.Option(min=0.5, help="Stop within this time. By default, never.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="By default reports/gpu, or reports/gpu-rehearsal.")
    ] = None,
    rehearse: Annotated[bool, typer.Option("--rehearse", help="On the CPU, and tiny.")] = False,
) -> None:
    """Run the GPU tests, the GPU benchmarks and paper-cifar10. To go on, repeat the command.

    It exits with 0 when all is done, with 1 if a step failed, and with 3 if time ran out.
    """
    if reason := _obstacle(rehearse):
        print(f"Error: {reason}", file=sys.stderr)
        raise typer.Exit(BAD_INPUT)
    hidden = {"CUDA_VISIBLE_DEVICES": "", "UQBENCH_TEST_REHEARSAL": "1"} if rehearse else {}
    deadline = Deadline(60 * (minutes or math.inf), hidden)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    out = (out or Path("reports", "gpu" + "-rehearsal" * rehearse)).absolute()
    hardware = describe_hardware(torch.device("cpu" if rehearse else "cuda"))
    machine = f"{hardware}; torch {torch.__version__}"
    progress = out / "progress" / digest(machine, _code())[:12]
    progress.mkdir(parents=True, exist_ok=True)
    steps = Steps(deadline, out, progress, rehearse)
    speed = {f"The benchmark {x}": partial(steps.speed, x) for x in ("gpu-cnn", "gpu-resnet")}
    code, parts = in_order({"The tests": steps.tests, **speed, SUITE: steps.suite}, progress)
    opening = ["# A GPU's check", *[REHEARSAL] * rehearse, f"{machine}."]
    write_bytes(out / VERDICT, "\n\n".join([*opening, *parts]).encode() + b"\n")
    with replacing(out / ARCHIVE) as partial_file, ZipFile(partial_file, "w", ZIP_DEFLATED) as file:
        file.write(out / VERDICT, VERDICT)
        for each in () if code else sorted((progress / SUITE).rglob("*")):
            file.write(each, each.relative_to(progress))
    endings = {0: "All is done", FAILED: "A step failed", UNFINISHED: "Stopped. Repeat it to go on"}
    print(f"{endings[code]}. The results are in {out / VERDICT} and {ARCHIVE}.")
    raise typer.Exit(code)


def in_order(steps: dict[str, Callable[[], str]], progress: Path) -> tuple[int, list[str]]:
    """The exit code, and a section for each step. None starts after one that is not done."""
    code, parts = 0, []
    for title, step in steps.items():
        done, text = progress / f"{title}.md", "Not started."
        if not (code or done.exists()):
            print(f"== {title}", flush=True)
            try:
                write_bytes(done, step().encode())
            except (OutOfTime, KeyboardInterrupt):
                code, text = UNFINISHED, "Not finished."
            except Failed as error:
                code, text = FAILED, f"**Failed.** {error}"
        text = done.read_text(encoding="utf-8") if done.exists() else text
        parts.append(f"## {title}\n\n{text.strip()}")
    return code, parts


def _obstacle(rehearse: bool) -> str | None:
    if sys.platform != "linux":
        return "This needs Linux. Elsewhere, run the commands in docs/gpus.md one by one."
    if not (TESTS.is_dir() and PUBLISH.is_file()):
        return "Run this at the top of a clone of uqbench, which has the tests."
    if missing := [name for name in ("pytest", "hypothesis") if not find_spec(name)]:
        return f"The tests need these packages: pip install {' '.join(missing)}"
    if not (rehearse or torch.cuda.is_available()):
        return f"PyTorch finds no CUDA device.{unused_gpu()} To try the command, add --rehearse."
    return None


def _code() -> list[str]:
    """A verdict is on one version of the code, so an edit repeats the tests and the benchmarks."""
    plugins = (find_spec(f"uqbench.{name}") for name in ("methods", "datasets", "benchmarks"))
    folders = [Path(x.origin).parent for x in (uqbench.__spec__, *plugins) if x and x.origin]
    files = (file for folder in (*folders, TESTS) for file in folder.rglob("*.*"))
    return sorted({file_digest(file) for file in files if file.suffix in (".py", ".toml")})


if __name__ == "__main__":
    typer.run(main)
