"""Shifted sets at several severities.

CIFAR-10-C has an .npy file for each kind of corruption, with five severities, and `labels.npy`.
ImageNet-C has the folders KIND/SEVERITY/CLASS.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.inputs.images.conversion import conform_arrays
from uqbench.inputs.images.corruptions import SEVERITIES
from uqbench.inputs.images.kind import Images
from uqbench.interface.dataset import Data
from uqbench.messages.errors import BadInput

LABELS = "labels.npy"
_SEVERITY = re.compile(r"(?:[a-z]+[ _-]?)?([0-9]{1,3})", re.IGNORECASE)


def has_severities(path: Path) -> bool:
    return path.suffix.lower() == ".npy" or (path / LABELS).is_file()


def severity_folders(path: Path, is_class: Callable[[str], bool]) -> list[tuple[Path, int]]:
    """Those of one kind's folder, or of a folder of kinds. None if it holds class folders."""

    def of_one_kind(kind: Path) -> list[tuple[Path, int]]:
        found = [(x, named) for x in _subfolders(kind) if (named := _SEVERITY.fullmatch(x.name))]
        # Classes may be named 1 to 5 too, but hold no folders that are named as classes.
        nested = all(any(is_class(each.name) for each in _subfolders(x)) for x, _ in found)
        if nested and (beyond := [x for x, named in found if int(named[1]) not in SEVERITIES]):
            raise BadInput(f"{beyond[0]} seems to be a severity. Number those from 1 to 5.")
        return [(folder, int(named[1])) for folder, named in found] if nested else []

    return of_one_kind(path) or [each for kind in _subfolders(path) for each in of_one_kind(kind)]


def _subfolders(path: Path) -> list[Path]:
    return sorted(each for each in path.glob("[!.]*/") if each.is_dir())


def read_severities(path: Path, kind: Any) -> Iterator[tuple[str, int, Data]]:
    """Of the folder, or of one file in it: each kind and severity, with its images mapped."""
    kind.require_same(Images, path)
    folder = path if path.is_dir() else path.parent
    files = sorted(folder.glob("[!.]*.npy")) if path.is_dir() else [path]
    if not (files := [file for file in files if file.name != LABELS]):
        raise BadInput(f"{path} holds no images, only their labels.")
    labels = np.array(_mapped(folder / LABELS))
    for file in files:
        images = _mapped(file)
        count, rest = divmod(len(images), len(SEVERITIES))
        if images.ndim < 3 or rest or len(labels) not in (count, len(images)):
            raise BadInput(
                f"{file} has the shape {images.shape}, beside {len(labels):,} labels. It must hold "
                "five copies of the images, from the mildest to the most severe."
            )
        for severity in SEVERITIES:
            rows = slice((severity - 1) * count, severity * count)
            data = Data(images[rows], labels if len(labels) == count else labels[rows])
            data.check(str(file))
            if data.inputs.shape[1:] != (*kind.shape[1:], kind.shape[0]):
                data = replace(data, inputs=conform_arrays([data.inputs], kind.geometry))
            yield file.stem, severity, data


def _mapped(file: Path) -> np.ndarray:
    try:
        return np.atleast_1d(np.lib.format.open_memmap(file, "r"))
    except (OSError, ValueError) as error:
        raise BadInput(f"{file} cannot be read as an array: {error}") from error
