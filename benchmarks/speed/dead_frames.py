"""How many real photos the check for dead frames loses, and how many dead frames it rejects.

    python -m uqbench.benchmarks.speed.dead_frames [--half develop] [CASE ...]

The check's constants were chosen on the even-numbered images of each data set, and by default this
measures on the odd-numbered ones. In each of 20 draws the limits come from 240 images, and are
applied to all the others and to dead frames. No network runs, so whatever a method's own threshold
would reject is not counted. It exits with 1 if a case loses 0.5% of its real images on average.
"""

import argparse
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from uqbench.experiment.registered import Registered
from uqbench.inputs.images.conversion import conform
from uqbench.inputs.images.dead_frames import FAILURES, as_image, grainy
from uqbench.inputs.images.frames import frame_statistics, limits_of
from uqbench.inputs.images.geometry import Geometry
from uqbench.plugins.registry import load_registry

TRAINING, DRAWS, MOST_IMAGES, FRAMES = 240, 20, 3000, 30
MAX_LOST = 0.005
GROUPS = {
    "Blank": ("black", "white", "flat"),
    "Saturated": ("overexposed",),
    "Noise": ("uniform", "Gaussian"),
    "Blurred": ("blurred",),
}
"""The columns, and the first word of the kinds of failure that each pools."""

Statistics = dict[str, Tensor]


def square(side: int, channels: int = 3, **others: Any) -> Geometry:
    return Geometry.model_validate({"height": side, "width": side, "channels": channels} | others)


def at_night(photo: Image.Image, random: np.random.Generator) -> Image.Image:
    return grainy(as_image(np.asarray(photo) * random.uniform(0.05, 0.2)), 1.5, random)


def sometimes_at_night(photo: Image.Image, random: np.random.Generator) -> Image.Image:
    return at_night(photo, random) if random.random() < 0.03 else photo


@dataclass
class Case:
    dataset: str
    geometry: Geometry
    light: Callable[[Image.Image, np.random.Generator], Image.Image] = lambda photo, random: photo
    dead_in_training: int = 0


RESNET = square(224, crop_fraction=0.95, interpolation="bicubic")
CASES = {
    "trashnet": Case("trashnet", RESNET),
    "trashnet-padded": Case("trashnet", square(224, resize="pad")),
    "trashnet-64": Case("trashnet", square(64, resize="squash")),
    "trashnet-10-dead": Case("trashnet", RESNET, dead_in_training=10),
    "imagenet": Case("imagenet-part", RESNET),
    "imagenet-dark": Case("imagenet-part", RESNET, at_night),
    "imagenet-3%-dark": Case("imagenet-part", RESNET, sometimes_at_night),
    "cifar10": Case("cifar10", square(32)),
    "cifar10-224": Case("cifar10", RESNET),
    "svhn": Case("svhn", square(32)),
    "fashion-mnist": Case("fashion-mnist", square(28, 1)),
    "mnist": Case("mnist", square(28, 1)),
    "textures": Case("textures-part", square(32)),
}


def photos_of(name: str, half: int) -> list[Callable[[], Image.Image]]:
    """Every other image, in a seeded order. Each is decoded when it is called for."""
    registry = load_registry()
    dataset = registry.datasets[name]()
    split = dataset.splits[-1]
    files = dataset.image_files(split)
    origin = Registered(registry.datasets[name]())
    items = list(files or origin.stored(split).inputs)[half::2]

    def photo(item: Path | np.ndarray) -> Image.Image:
        image = Image.open(item) if isinstance(item, Path) else Image.fromarray(item.squeeze())
        return image.convert("RGB")

    order = np.random.RandomState(0).permutation(len(items))[:MOST_IMAGES]
    return [partial(photo, items[at]) for at in order]


def measured(images: Iterable[Image.Image], geometry: Geometry) -> Statistics:
    arrays, parts = (conform(image, geometry) for image in images), []
    while batch := list(islice(arrays, 16)):
        pixels = torch.from_numpy(np.stack(batch)).permute(0, 3, 1, 2)
        parts.append(frame_statistics(pixels, geometry))
    return joined(parts)


def joined(parts: list[Statistics]) -> Statistics:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def rows_of(statistics: Statistics, rows: np.ndarray) -> Statistics:
    return {name: values[rows] for name, values in statistics.items()}


def failed_frames(
    kind: str, photos: list[Image.Image], geometry: Geometry, random: np.random.Generator
) -> Iterable[Image.Image]:
    """Those that show nothing of the photo come at its size, the network's and a camera's."""
    for number, photo in enumerate(photos):
        if not kind.startswith(GROUPS["Saturated"] + GROUPS["Blurred"]):
            sizes = (photo.size, (geometry.width, geometry.height), (640, 480))
            photo = Image.new("RGB", sizes[number % 3])
        yield FAILURES[kind](photo, random)


def measure(case: Case, half: int) -> tuple[int, np.ndarray, dict[str, float]]:
    """The count of real images tested, the share lost in each draw, and the shares rejected."""
    random, geometry, photos = (
        np.random.default_rng(half),
        case.geometry,
        photos_of(case.dataset, half),
    )
    real = measured((case.light(photo(), random) for photo in photos), geometry)
    shown = [case.light(photo(), random) for photo in photos[:FRAMES]]
    dead = {
        group: joined(
            [
                measured(failed_frames(kind, shown, geometry, random), geometry)
                for kind in FAILURES
                if kind.startswith(words)
            ]
        )
        for group, words in GROUPS.items()
    }
    all_dead = joined(list(dead.values()))
    lost, rejected = [], []
    for _ in range(DRAWS):
        order = random.permutation(len(photos))
        strays = random.choice(FRAMES * len(FAILURES), case.dead_in_training, replace=False)
        training = [rows_of(real, order[: TRAINING - len(strays)]), rows_of(all_dead, strays)]
        limits = limits_of(joined(training), np.zeros(TRAINING))
        tried = [rows_of(real, order[TRAINING:]), *dead.values()]
        shares = [limits.under(each).any(dim=1).double().mean().item() for each in tried]
        lost.append(shares[0])
        rejected.append(shares[1:])
    means = dict(zip(GROUPS, np.mean(rejected, axis=0), strict=True))
    return len(photos) - TRAINING, np.array(lost), means


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").replace("%", " percent"))
    parser.add_argument("cases", nargs="*", metavar="CASE", help="The default is all of them.")
    parser.add_argument("--half", choices=["develop", "measure"], default="measure")
    arguments = parser.parse_args()
    if strange := set(arguments.cases) - CASES.keys():
        parser.error(f"Unknown case {strange.pop()!r}. Choose from: {', '.join(CASES)}.")
    print(f"| Case | Real images | Lost | In the worst draw | {' | '.join(GROUPS)} |")
    print("|---" * (4 + len(GROUPS)) + "|")
    met = True
    for name in arguments.cases or CASES:
        count, lost, rejected = measure(CASES[name], int(arguments.half == "measure"))
        shares = " | ".join(f"{share:.1%}" for share in rejected.values())
        print(
            f"| `{name}` | {count:,} | {lost.mean():.2%} | {lost.max():.2%} | {shares} |",
            flush=True,
        )
        met &= lost.mean() < MAX_LOST
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
