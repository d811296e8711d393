"""Peak memory of the methods that fit on all training features.

python -m uqbench.benchmarks.speed.memory

Each method runs in a process of its own, whose peak includes Python, torch and the features. It
fits, scores a batch and saves its state, as a run would.
"""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated

import torch
import typer

from uqbench.interface.method import Task
from uqbench.interface.model import Outputs
from uqbench.interface.split import Split
from uqbench.networks.architecture import Architecture
from uqbench.plugins.registry import load_registry
from uqbench.plugins.saved import equip
from uqbench.training.devices import describe_hardware
from uqbench.training.inference import evaluating, predict_inputs

from .resident import peak_resident_bytes

METHODS = ("knn", "mahalanobis", "relative-mahalanobis", "vim", "react", "ddu")
TARGET_BYTES = 2 * 10**9
BATCH = 1024


def measure(name: str, count: int, width: int, classes: int) -> tuple[int, float]:
    """The process's peak in bytes, and the seconds that the method took."""
    torch.manual_seed(0)
    method = load_registry().method(name)()
    architecture = Architecture(name="mlp", shape=(width,), classes=classes, frozen_width=width)
    model = method.build(architecture.backbone(), classes)
    equip(method, [model.eval()], method, architecture)
    features = torch.rand(count, width)
    with torch.no_grad():
        train = Outputs(features, model(features).logits, torch.arange(count) % classes)

    def no_split(name: str) -> Split:
        raise NotImplementedError("There are only features here.")

    started = time.perf_counter()
    with evaluating(*method.models):
        method.fit_on(Task(classes, (1.0,) * width, no_split, lambda name, member: train))
    predict_inputs(method, torch.rand(BATCH, width))
    with tempfile.TemporaryDirectory() as folder:
        method.save(Path(folder) / "method.safetensors")
    return peak_resident_bytes(), time.perf_counter() - started


def main(
    count: Annotated[int, typer.Option(min=2)] = 100_000,
    width: Annotated[int, typer.Option(min=2)] = 512,
    classes: Annotated[int, typer.Option(min=2)] = 10,
) -> None:
    """Exits with 1 if a method needs more than 2 GB."""
    print(f"{count:,} features of width {width}, {classes} classes, on ", end="")
    print(describe_hardware(torch.device("cpu")), flush=True)
    context = multiprocessing.get_context("spawn")
    peaks = []
    for name in METHODS:
        with ProcessPoolExecutor(1, context) as worker:
            peak, seconds = worker.submit(measure, name, count, width, classes).result()
        verdict = "within" if peak <= TARGET_BYTES else "OVER"
        print(f"{name:22}{peak / 1e9:5.2f} GB, {verdict} {TARGET_BYTES / 1e9:g} GB{seconds:7.1f} s")
        peaks.append(peak)
    if max(peaks) > TARGET_BYTES:
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
