"""The names of the classes that a caller's data set counts its labels through."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from torch.utils import data

from uqbench.inputs.tensors.torch_datasets import LABEL_KEYS
from uqbench.messages.errors import BadInput


class Naming(NamedTuple):
    parts: list[list[str]]
    """The names in each of the data sets that were joined. Empty for one that has none."""
    part_of: np.ndarray | None = None
    """For each row, if the parts differ."""


def naming_of(given: Any, title: str) -> Naming:
    """Of torchvision's and Hugging Face's data sets, inside any loaders, subsets and wrappers."""
    if (names := _own_names(given)) is not None:
        return Naming([names])
    if isinstance(given, data.ConcatDataset | data.ChainDataset):
        return _joined(given, title)
    inner = getattr(given, "dataset", getattr(given, "subset", None))
    if inner is None:
        return Naming([[]])
    parts, part_of = naming_of(inner, title)
    if part_of is not None and isinstance(given, data.Subset):
        return Naming(parts, part_of[np.asarray(given.indices)])
    return Naming(parts, part_of)


def _joined(given: Any, title: str) -> Naming:
    namings = [naming_of(each, title) for each in given.datasets]
    parts = [part for naming in namings for part in naming.parts]
    if all(part == parts[0] for part in parts):
        return Naming(parts[:1])
    if isinstance(given, data.ChainDataset):
        raise BadInput(f"The streams in {title} differ in their classes. Give them the same ones.")
    rows, before = [], 0
    for each, (own, part_of) in zip(given.datasets, namings, strict=True):
        rows.append(before + (np.zeros(len(each), int) if part_of is None else part_of))
        before += len(own)
    return Naming(parts, np.concatenate(rows))


def _own_names(given: Any) -> list[str] | None:
    """Empty if it has names, but its labels no longer count through them."""
    features = getattr(given, "features", None)
    for key in LABEL_KEYS if isinstance(features, Mapping) else ():
        if features and key in features:
            return [*map(str, getattr(features[key], "names", []))] or None
    names, numbers = getattr(given, "classes", None), getattr(given, "class_to_idx", None)
    if not isinstance(names, list):
        return None
    if _renumbers(getattr(given, "target_transform", None), len(names)):
        return []
    # A subclass may number its folders as a fuller data set does.
    if isinstance(numbers, Mapping) and numbers and [*map(str, numbers)] == [*map(str, names)]:
        by_number = {number: name for name, number in numbers.items()}
        return [str(by_number.get(at, f"class {at}")) for at in range(max(by_number) + 1)]
    return [*map(str, names)]


def _renumbers(transform: Any, count: int) -> bool:
    for label in range(count if transform else 0):
        with suppress(LookupError, TypeError, ValueError, RuntimeError):
            new = np.asarray(transform(label))
            if new.size == 1 and new.dtype.kind in "biuf" and new.item() != label:
                return True
    return False
