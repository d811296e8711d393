"""Time, memory and page size of a report on 15 methods, 5 seeds and 50,000 test inputs.

    python -m uqbench.benchmarks.speed.report_scale [--out DIR]

The scores are synthetic, and say nothing about any method. Each step runs in a fresh process, as
a user's command would. Exits with 1 if the report takes a minute, 2 GB or a page of 10 MB.
"""

import argparse
import contextlib
import io
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy.special import expit

from uqbench.report import publish
from uqbench.runs.record import (
    BenchmarkRecord,
    MethodRecord,
    OodRecord,
    Provenance,
    RunRecord,
    ScoreRecord,
    SplitRecord,
)
from uqbench.runs.results import job_results
from uqbench.runs.run import CATEGORICAL, COLUMNS, THUMBNAILS_PER_SET, Run, stacked

from .resident import peak_resident_bytes


def synthetic_run(
    separations: Mapping[str, float],
    seeds: Sequence[int] = (0, 1, 2),
    count: int = 200,
    ood: Mapping[str, int] | None = None,
    benchmark: str = "toy",
    image_side: int = 0,
) -> Run:
    """A run whose methods score OoD inputs `separations` deviations above `count` ID inputs."""
    ood = {"noise": count} if ood is None else ood
    sizes = {"shapes": count, **ood}
    index = np.concatenate([np.arange(size) for size in sizes.values()])
    sets = np.repeat(np.arange(len(sizes)), list(sizes.values()))
    is_ood = sets > 0
    inputs = pd.DataFrame(
        {
            "benchmark": benchmark,
            "dataset": np.array(list(sizes))[sets],
            "is_ood": is_ood,
            "index": index,
            "id": [f"image-{number}.png" for number in index],
            "label": np.where(is_ood, -1, index % 3),
            "group": "",
        }
    )
    compact = inputs.astype(dict.fromkeys(["dataset", "id"], "category"))
    difficulty = np.random.default_rng(0).normal(size=len(inputs))
    parts: dict[str, list[pd.DataFrame]] = {name: [] for name in COLUMNS}
    parts["inputs"].append(inputs)
    shown: set[int] = set()

    def add(table: str, rows: pd.DataFrame, label: str, seed: int) -> None:
        rows = rows.assign(benchmark=benchmark, method=label, seed=seed)
        parts[table].append(rows.astype(dict.fromkeys(CATEGORICAL.get(table, []), "category")))

    for label, separation in separations.items():
        for seed in seeds:
            random = np.random.default_rng([seed, *label.encode()])
            score = 0.6 * difficulty + 0.8 * random.normal(size=len(inputs))
            probability = expit(2.5 - 1.5 * score)
            right = random.random(len(inputs)) < probability
            score += (separation + 0.04 * random.normal()) * np.sqrt(sets)
            samples = compact.assign(
                prediction=(index + ~right) % 3, confidence=probability, uncertainty=score
            )
            truth = np.where(right, probability, 1 - probability)
            losses = pd.DataFrame(
                {
                    "index": index,
                    "probability": probability,
                    "nll": -np.log(truth),
                    "brier": 2 * (1 - truth) ** 2,
                }
            )[~is_ood]
            size = 1 + abs(separation) ** 3
            costs = [("", "train_seconds", 60 * size), ("", "predict_seconds", 0.5 * size)]
            results = job_results(samples, losses) + costs
            epochs = np.arange(1, 21)
            loss = size * epochs**-0.7 * random.uniform(0.9, 1.1, len(epochs))
            curve = {"member": 0, "epoch": epochs, "quantity": "loss", "value": loss}
            add("samples", samples, label, seed)
            held_out = random.normal(size=max(2, count // 2))
            wrong = random.random(len(held_out)) > expit(2.5 - 1.5 * held_out)
            validation = pd.DataFrame(
                {"label": 0, "prediction": 0 + wrong, "uncertainty": held_out}
            )
            add("validation", validation.reset_index(), label, seed)
            add("losses", losses, label, seed)
            add("results", pd.DataFrame(results, columns=["ood", "metric", "value"]), label, seed)
            add("curves", pd.DataFrame(curve), label, seed)
            for number in range(len(sizes)) if image_side else ():
                own = np.flatnonzero(sets == number)
                order = np.argsort(score[own] if number else -score[own])
                shown.update(own[order[:THUMBNAILS_PER_SET]])
    pngs = [_noise_png(position, image_side) for position in sorted(shown)]
    parts["thumbnails"].append(inputs.iloc[sorted(shown)].assign(png=pngs))
    record = _record(benchmark, list(separations), seeds, count, ood)
    return Run(record, **{name: stacked(parts[name], COLUMNS[name]) for name in COLUMNS})


def _noise_png(seed: int, side: int) -> bytes:
    buffer = io.BytesIO()
    pixels = np.random.default_rng(seed).integers(0, 256, (side, side, 3), np.uint8)
    Image.fromarray(pixels).save(buffer, "png")
    return buffer.getvalue()


def _record(
    benchmark: str, labels: list[str], seeds: Sequence[int], count: int, ood: Mapping[str, int]
) -> RunRecord:
    described = BenchmarkRecord(
        train="shapes",
        classes=["circle", "square", "star"],
        backbone="none",
        recipe={"epochs": 20},
        preprocessing={},
        splits={name: SplitRecord(count=count, digest=name) for name in ("train", "test")},
        ood={name: OodRecord(count=size, digest=name) for name, size in ood.items()},
        methods={label: MethodRecord(method=label, source="synthetic") for label in labels},
    )
    command = "python -m uqbench.benchmarks.speed.report_scale"
    return RunRecord(
        name="synthetic",
        provenance=[Provenance(command=command, suite={}, versions={}, commit=None, hardware="")],
        benchmarks={benchmark: described},
        scores=[
            ScoreRecord(benchmark=benchmark, method=label, seed=seed, key="synthetic")
            for label in labels
            for seed in seeds
        ],
    )


def _prepare(folder: Path) -> None:
    separations = {f"method-{number + 1:02}": 0.9 + 0.1 * number for number in range(15)}
    ood = {"close": 10_000, "distant": 15_000}
    run = synthetic_run(separations, range(5), 25_000, ood, image_side=64)
    run.record.benchmarks["toy"].ood["close"].distance = "near"
    run.record.benchmarks["toy"].ood["distant"].distance = "far"
    publish(run, folder / "run")


def _report(folder: Path) -> None:
    from uqbench.cli.reports import report

    with contextlib.redirect_stdout(io.StringIO()):
        report([folder / "run"], folder / "report")


def _peak_bytes(step: Callable[[Path], None], folder: Path) -> int:
    step(folder)
    return peak_resident_bytes()


def _measure(step: Callable[[Path], None], folder: Path) -> tuple[float, float]:
    """Seconds, and the peak memory in GB."""
    start = time.perf_counter()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        peak = process.submit(_peak_bytes, step, folder).result()
    return time.perf_counter() - start, peak / 1e9


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="a new folder in which to keep the report")
    out = parser.parse_args().out
    if out and out.exists():
        parser.error(f"{out} exists, and a report in it would be reused")
    with tempfile.TemporaryDirectory() as scratch:
        folder = out or Path(scratch)
        _measure(_prepare, folder)
        seconds, memory = _measure(_report, folder)
        again, _ = _measure(_report, folder)
        page = (folder / "report" / "report.html").stat().st_size / 1e6
    targets = [("Time", seconds, 60, "s"), ("Memory", memory, 2, "GB"), ("Page", page, 10, "MB")]
    for name, value, limit, unit in targets:
        print(f"{name}: {value:.2f} {unit}, {value / limit:.0%} of the {limit} {unit} allowed")
    print(f"Again, unchanged: {again:.2f} s, {again / seconds:.0%} of the first time")
    return int(any(value >= limit for _, value, limit, _ in targets))


if __name__ == "__main__":
    sys.exit(main())
