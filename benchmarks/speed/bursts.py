"""What grouping near duplicates gains, what it changes on other data, and what it costs.

    python -m uqbench.benchmarks.speed.bursts {bursts,plain,cost} [--draws N] [--photos N ...]

`bursts` sets a threshold for 0.95 on 75 photos or rows that each come several times, and counts
how many new ones it keeps. It exits with 1 if a case's mean is under 0.90. `plain` runs data
without bursts, with and without `independent`. It exits with 1 if a figure moves by more than the
95% intervals of the two allow. `cost` times the grouping against the decoding, and exits with 1 if
it takes over a fifth as long.

It needs CIFAR-10, SVHN, FashionMNIST, MNIST, `photos/trashnet`, `photos/ninco-part` and
`tables/gas-sensor-drift-part.parquet` in the data folder.
"""

import argparse
import os
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

from uqbench import data_folder
from uqbench.experiment.experiment import Experiment
from uqbench.experiment.registered import Registered
from uqbench.experiment.schema import Benchmark, Suite
from uqbench.fast import prepare_process
from uqbench.inputs import decoded
from uqbench.inputs.duplicates import likeness
from uqbench.inputs.images.geometry import Geometry
from uqbench.inputs.images.kind import Images
from uqbench.inputs.kinds import open_user_data
from uqbench.inputs.subset import Subset
from uqbench.jobs.placement import Placement
from uqbench.jobs.plan import Plan
from uqbench.jobs.runner import Runner
from uqbench.plugins.registry import load_registry
from uqbench.runs.analysis import held_out_scores
from uqbench.runs.run import Run
from uqbench.training.devices import describe_hardware

KEEP, DISTINCT, NEW = 0.95, 75, 200
FROZEN = {"backbone": "resnet18.a1_in1k", "size": 112}
Labelled = list[tuple[Any, str]]


def photos() -> Labelled:
    files = sorted((data_folder() / "photos" / "trashnet").glob("*/*"))
    return [(file, file.parent.name) for file in files]


def stored(name: str, split: str, count: int) -> Labelled:
    data = Registered(load_registry().datasets[name]()).stored(split)
    return [*zip(data.inputs[:count], np.asarray(data.labels).astype(str), strict=False)]


def gas() -> pd.DataFrame:
    table = pd.read_parquet(data_folder() / "tables" / "gas-sensor-drift-part.parquet")
    return table.drop(columns="batch").rename(columns={"gas": "label"})


def frame(image: Any, random: np.random.RandomState, most: int = 2) -> Image.Image:
    """Moved by up to so many pixels each way, with a little noise."""
    pixels = np.asarray(Image.open(image) if isinstance(image, Path) else image)
    (height, width), (top, left) = pixels.shape[:2], random.randint(2 * most + 1, size=2)
    moved = np.pad(pixels, [(most, most)] * 2 + [(0, 0)] * (pixels.ndim - 2), "edge")
    moved = moved[top : top + height, left : left + width]
    return Image.fromarray((moved + random.randint(-4, 5, moved.shape)).clip(0, 255).astype("u1"))


def write(folder: Path, images: Iterable[tuple[Image.Image, str]], suffix: str = "png") -> None:
    for number, (image, label) in enumerate(images):
        (folder / label).mkdir(parents=True, exist_ok=True)
        image.save(folder / label / f"{number}.{suffix}", compress_level=1, quality=90)


def run(folder: Path, **keys: Any) -> Run:
    os.environ["UQBENCH_CACHE"] = str(folder / "cache")
    suite = Suite(benchmarks={"own": Benchmark(methods=["knn", "softmax"], **keys)})
    plan = Plan(Experiment("own", suite, folder), torch.device("cpu"), None)
    return Runner(plan, Placement("cpu", 0).executor(plan), None).run(together=False)


def kept(result: Run, method: str, dataset: str) -> float:
    """The mean over the seeds."""
    rows, shares = result.samples.query("method == @method and dataset == @dataset"), []
    for seed, own in result.validation.query("method == @method").groupby("seed"):
        threshold = held_out_scores(own).threshold(KEEP)
        shares.append((rows.loc[rows["seed"] == seed, "uncertainty"] <= threshold).mean())
    return float(np.mean(shares))


def _drawn(labels: Any, random: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
    """As many of each class as can be, and others that are new."""
    order = pd.Series(labels).sample(frac=1, random_state=random)
    ranked = order.index[np.argsort(order.groupby(order).cumcount(), kind="stable")]
    return ranked[:DISTINCT].to_numpy(), ranked[DISTINCT : DISTINCT + NEW].to_numpy()


def _burst_folders(images: Labelled, folder: Path, frames: int, seed: int) -> dict[str, Any]:
    random = np.random.RandomState(seed)
    given, new = _drawn([label for _, label in images], random)
    for name, rows in (("given", given.repeat(frames)), ("new", new)):
        write(folder / name, ((frame(images[at][0], random), images[at][1]) for at in rows))
    return {"train": "given", "ood": ["new"]}


def _repeated_rows(table: pd.DataFrame, folder: Path, frames: int, seed: int) -> dict[str, Any]:
    given, new = _drawn(table["label"].to_numpy(), np.random.RandomState(seed))
    table.iloc[given.repeat(frames)].to_csv(folder / "given.csv", index=False)
    table.iloc[new].to_csv(folder / "new.csv", index=False)
    return {"train": "given.csv", "ood": ["new.csv"]}


def bursts(arguments: argparse.Namespace) -> bool:
    cases: dict[str, tuple[Callable[..., dict[str, Any]], dict[str, Any]]] = {
        "TrashNet, frozen ResNet-18": (partial(_burst_folders, photos()), FROZEN),
        "CIFAR-10, small-cnn": (
            partial(_burst_folders, stored("cifar10", "train", 5000)),
            {"recipe": {"max_steps": 60}},
        ),
        "Gas sensors, mlp": (partial(_repeated_rows, gas()), {}),
    }
    rows = []
    for (name, (make, keys)), frames, seed in (
        (case, frames, seed)
        for case in cases.items()
        for frames in (2, 6, 20)
        for seed in range(arguments.draws)
    ):
        with tempfile.TemporaryDirectory() as folder:
            own, row = make(Path(folder), frames, seed) | keys, {"case": name, "frames": frames}
            for side, independent in (("", False), (", independent", True)):
                result = run(Path(folder), independent=independent, **own)
                row |= {x + side: kept(result, x, "new") for x in ("knn", "softmax")}
        rows.append(row)
    means = pd.DataFrame(rows).groupby(["case", "frames"], sort=False).mean()
    print(f"The mean share of new inputs kept, over {arguments.draws} draws\n{means.round(3)}")
    return bool(means[["knn", "softmax"]].min(axis=None) >= 0.9)


def _plain_cases(folder: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    real = data_folder() / "photos"
    yield "TrashNet", {"train": str(real / "trashnet"), "ood": [str(real / "ninco-part")], **FROZEN}
    for name, other in (("fashion-mnist", "mnist"), ("cifar10", "svhn")):
        images = stored(name, "train", 10_000)
        write(folder / f"{name}-folders", ((Image.fromarray(x), label) for x, label in images))
        yield f"{name}, 10,000", {"train": f"{name}-folders", "ood": [other], "epochs": 3}
    gas().to_csv(folder / "gas.csv", index=False)
    yield "Gas sensors", {"train": "gas.csv"}
    gas().sample(500, random_state=0).to_csv(folder / "some-gas.csv", index=False)
    yield "Gas sensors, 500", {"train": "some-gas.csv"}
    numbers = pd.DataFrame(np.random.RandomState(0).randint(6, size=(2000, 3)), columns=[*"abc"])
    numbers.assign(label=numbers.sum(axis=1) // 4).to_csv(folder / "integers.csv", index=False)
    yield "Three small integers", {"train": "integers.csv"}


def plain(arguments: argparse.Namespace) -> bool:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, keys in _plain_cases(Path(folder)):
            sides = [run(Path(folder), independent=x, seeds=3, **keys) for x in (False, True)]
            print(name, *(x for x in sides[0].record.benchmarks["own"].notes if "groups" in x))
            for figure in ("accuracy", "auroc", "kept"):
                ours, theirs = (_figure(side, figure) for side in sides)
                rows.append((name, figure, ours[0], theirs[0], float(np.hypot(ours[1], theirs[1]))))
    table = pd.DataFrame(rows, columns=["case", "knn's", "grouped", "independent", "noise"])
    print(table.round(3).to_string(index=False))
    return bool(((table["grouped"] - table["independent"]).abs() <= table["noise"]).all())


def _figure(result: Run, name: str) -> tuple[float, float]:
    """With the half-width of its 95% interval."""
    if name == "kept":
        held_out = held_out_scores(result.validation.query("method == 'knn' and seed == 0"))
        low, high = held_out.expected_share(held_out.threshold(KEEP))
        return kept(result, "knn", result.record.benchmarks["own"].train), (high - low) / 2
    row = result.statistics_of("own").estimates.query("method == 'knn' and metric == @name").iloc[0]
    return row["mean"], (row["high"] - row["low"]) / 2


def _many_photos(count: int) -> Iterator[tuple[Image.Image, str]]:
    """Bursts of five frames, each a patchwork of four photos."""
    random = np.random.RandomState(0)
    parts = [(np.asarray(Image.open(x).resize((150, 112))), label) for x, label in photos()]
    for _ in range(count // 5):
        a, b, c, d = (parts[at] for at in random.choice(len(parts), 4))
        whole = np.vstack([np.hstack([a[0], b[0]]), np.hstack([c[0], d[0]])])
        for shift in random.randint(-2, 3, (5, 2)):
            yield Image.fromarray(np.roll(whole, shift, (0, 1))), a[1]


def cost(arguments: argparse.Namespace) -> bool:
    sketch, seconds, rows = decoded.stored_sketches, [], []

    def timed(images: list[np.ndarray]) -> np.ndarray:
        started = time.thread_time()  # since the decoders share the cores meanwhile
        sketches = sketch(images)
        seconds.append(time.thread_time() - started)
        return sketches

    decoded.stored_sketches = timed  # type: ignore[assignment]
    for count in arguments.photos:
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder) / "photos", _many_photos(count), "jpg")
            for side in (64, 224):
                os.environ["UQBENCH_CACHE"] = str(Path(folder) / f"cache-{side}")
                kind = Images(geometry=Geometry(height=side, width=side, channels=3))
                reader = open_user_data(Path(folder) / "photos", labelled=True)
                seconds.clear()
                started = time.perf_counter()
                subset = Subset.whole("photos", reader.load("train", kind), labelled=True)
                decoding = (loaded := time.perf_counter()) - started - sum(seconds)
                groups = likeness(kind, [subset])[0].near.max() + 1
                grouping = time.perf_counter() - loaded + sum(seconds)
                tracemalloc.start()
                likeness(kind, [Subset.whole("photos", subset.data, labelled=True)])
                peak = tracemalloc.get_traced_memory()[1] / 1e6
                tracemalloc.stop()
                rows.append((count, side, groups, decoding, grouping, grouping / decoding, peak))
    columns = ["photos", "stored side", "groups", "decoding, s", "grouping, s", "ratio", "peak, MB"]
    table = pd.DataFrame(rows, columns=columns)
    print(table.round(3).to_string(index=False))
    return bool(table["ratio"].max() < 0.2)


def main() -> None:
    parts = {part.__name__: part for part in (bursts, plain, cost)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--draws", type=int, default=6, help="How many draws of each case.")
    parser.add_argument("--photos", type=int, nargs="+", default=[10_000, 100_000])
    arguments = parser.parse_args()
    prepare_process()
    pd.set_option("display.width", 120, "display.max_columns", 10)
    met = parts[arguments.part](arguments)
    print(f"\nHardware: {describe_hardware(torch.device('cpu'))}")
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
