"""Write as much of OpenOOD's CIFAR-10 benchmark as the built-in data sets hold, in its layout.

    python -m uqbench.benchmarks.openood_tree LISTS OUT

LISTS is a folder or zip file that holds OpenOOD's `benchmark_imglist/cifar10/`. OUT is a new
folder, for `uqbench run published-resnet20 --root OUT`. Images are saved as PNG at 32 pixels.
"""

import argparse
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from uqbench.experiment.registered import Registered
from uqbench.inputs.images.geometry import Geometry
from uqbench.inputs.images.kind import Images
from uqbench.interface.dataset import Data
from uqbench.messages.errors import BadInput
from uqbench.plugins.registry import load_registry

LISTS = "benchmark_imglist/cifar10"
CAVEATS = """\
CIFAR-10: a name such as cat/0298.png is taken to mean the 298th cat in the official order. The
  lists cannot confirm that, so the cut into 1,000 and 9,000 may differ from OpenOOD's.
CIFAR-100: the same reading, which in a shuffled copy gives other images in the same numbers.
Tiny ImageNet, Textures: matched by name.
MNIST, SVHN: matched by position. Of MNIST only the test images are taken. OpenOOD has both as JPEG
  files, whose pixels differ a little.
Places365: left out."""

Finder = Callable[[PurePosixPath], np.ndarray | None]
"""The image that a list's path means, if it is at hand."""


def _load(name: str) -> Data:
    name, _, split = name.partition(":")
    origin = Registered(load_registry().datasets[name]())
    return origin.load(split or "test", Images(geometry=Geometry(height=32, width=32, channels=3)))


def _by_rank_in_class(name: str, places: list[PurePosixPath]) -> Finder:
    data, classes = _load(name), sorted({place.parent.name for place in places})
    rows = {each: np.flatnonzero(data.labels == label) for label, each in enumerate(classes)}
    return lambda place: data.inputs[rows[place.parent.name][int(place.stem) - 1]]


def _by_name(*names: str) -> Finder:
    images = {
        PurePosixPath(each).name: pixels
        for data in map(_load, names)
        for each, pixels in zip(data.ids or (), data.inputs, strict=False)
    }
    return lambda place: images.get(place.name)


def _by_position(name: str, spell: Callable[[int, int], str]) -> Finder:
    """A file's name holds its position and its label, so a wrong match is rarely made."""
    data = _load(name)
    labels = () if data.labels is None else data.labels
    images = {spell(row, label): data.inputs[row] for row, label in enumerate(labels)}
    return lambda place: images.get(place.stem) if place.parent.name == "test" else None


def _lists(read: Callable[[str], list[PurePosixPath]]) -> Iterator[tuple[str, str, Finder]]:
    """Each of OpenOOD's lists, its name here, and where its images are."""
    yield "train_cifar10", "", _by_rank_in_class("cifar10:train", read("train_cifar10"))
    for name in ("val_cifar10", "test_cifar10"):
        yield name, "", _by_rank_in_class("cifar10", read(name))
    yield "test_cifar100", "-part", _by_rank_in_class("cifar100", read("test_cifar100"))
    for name in ("val_tin", "test_tin"):
        yield name, "", _by_name("tiny-imagenet", "tiny-imagenet:validation")
    yield "test_mnist", "-part", _by_position("mnist", lambda row, label: f"{label}_{row}")
    yield "test_svhn", "-part", _by_position("svhn", lambda row, label: f"{row + 1:06}_{label}")
    yield "test_texture", "-part", _by_name("textures-part")


def write_tree(lists: Path, out: Path) -> None:
    if out.exists():
        raise BadInput(f"{out} exists. Name a new folder.")
    source = zipfile.Path(lists) if zipfile.is_zipfile(lists) else lists

    def lines(name: str) -> list[list[str]]:
        if not (file := source / f"{LISTS}/{name}.txt").exists():
            raise BadInput(f"{lists} has no {LISTS}/{name}.txt.")
        return [line.split() for line in file.read_text("utf-8").splitlines() if line.strip()]

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as staging:
        tree = Path(staging) / "tree"
        (tree / LISTS).mkdir(parents=True)
        for name, suffix, find in _lists(lambda name: [PurePosixPath(at) for at, _ in lines(name)]):
            listed, kept = lines(name), []
            for path, label in listed:
                place = PurePosixPath(path)
                if place.is_absolute() or ".." in place.parts:
                    raise BadInput(f"{name}.txt names {path}, which is outside the tree.")
                if (pixels := find(place)) is not None:
                    file = tree / "images_classic" / place.with_suffix(".png")
                    file.parent.mkdir(parents=True, exist_ok=True)
                    Image.fromarray(pixels).save(file, compress_level=0)
                    kept.append(f"{place.with_suffix('.png')} {label}\n")
            if not kept or (not suffix and len(kept) < len(listed)):
                raise BadInput(f"Only {len(kept):,} images of {name}.txt are in the data folder.")
            (tree / LISTS / f"{name}{suffix}.txt").write_text("".join(kept), "utf-8")
            print(f"{name}{suffix}.txt: {len(kept):,} of OpenOOD's {len(listed):,} images")
        (tree / "README.txt").write_text(CAVEATS + "\n", "utf-8")
        tree.rename(out)
    print(CAVEATS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("lists", type=Path)
    parser.add_argument("out", type=Path)
    try:
        write_tree(**vars(parser.parse_args()))
    except BadInput as error:
        print(error, file=sys.stderr)
        sys.exit(2)
