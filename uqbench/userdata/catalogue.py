"""What all forms of users' data share: named inputs with classes, splits and groups."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uqbench.data.dataset import Data
from uqbench.data.preprocessing import Geometry
from uqbench.errors import BadInput
from uqbench.userdata.tables import some

MAX_CLASSES = 25_000
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "dev": "validation",
    "test": "test",
    "testing": "test",
}


@dataclass(frozen=True)
class Request:
    """The arguments of `open_source`."""

    path: Path
    labelled: bool
    group: str | None = None
    skip_bad: bool = False
    columns: Sequence[str] | None = None


@dataclass(frozen=True)
class Catalogue:
    """One entry per input in each list."""

    ids: list[str]
    classes: list[str] | None = None
    splits: list[str] | None = None
    groups: list[str] | None = None
    class_order: list[str] | None = None
    """All the classes, where the file itself numbers them."""


@dataclass(frozen=True)
class Loaded:
    inputs: np.ndarray
    failures: dict[int, str]
    """Why an input is missing from `inputs`, by its position in the catalogue."""
    fingerprint: str | None = None


class UnreadableInputs(BadInput):
    """Lists every input of a source that cannot be read."""


class Source:
    """A user's data, listed but not yet loaded."""

    noun = "inputs"

    def __init__(self, request: Request, catalogue: Catalogue, notes: Sequence[str] = ()) -> None:
        path = Path(os.path.normpath(request.path.absolute()))
        self.request = request
        self.name = printable(path.name if path.is_dir() else path.stem) or "data"
        self.columns: list[str] | None = None
        self.notes = list(notes)
        self.ids = catalogue.ids
        self._groups = catalogue.groups
        if not request.labelled and len(set(self._groups or ())) == 1:
            # A pattern made for the training files may take just "IMG" from a camera's names.
            self.notes.append(f"{self.name}: all inputs have the same group, so they count singly.")
            self._groups = None
        self._loaded: dict[Geometry | None, dict[str, Data]] = {}
        splits = ["test"] * len(self.ids)
        if request.labelled:
            splits = catalogue.splits or ["train"] * len(self.ids)
        self._members = {
            split: members
            for split in ("train", "validation", "test")
            if (members := [at for at, name in enumerate(splits) if name == split])
        }
        self.splits = tuple(self._members)
        self.class_names: list[str] = []
        self._labels: np.ndarray | None = None
        if request.labelled and catalogue.classes is not None:
            if "train" not in self.splits:
                raise BadInput(f"{request.path} has no training data, only {some(self.splits)}.")
            self._number_classes(catalogue.classes, catalogue.class_order)
            self._check_groups(splits)

    def native_shape(self) -> tuple[int, ...]:
        """The typical (height, width, channels) of the images, or (features,)."""
        raise NotImplementedError

    def stream(self, geometry: Geometry | None) -> Iterator[np.ndarray | str]:
        """Each input in the order of `ids`, or why it cannot be read. Nothing is cached."""
        raise NotImplementedError

    def _load(self, split: str, members: list[int], geometry: Geometry | None) -> Loaded:
        raise NotImplementedError

    def load(self, split: str, geometry: Geometry | None) -> Data:
        """One split. The first call reads them all, so that one error lists every bad input."""
        if geometry not in self._loaded:
            loaded = {name: self._load(name, at, geometry) for name, at in self._members.items()}
            self._account_for(loaded)
            self._loaded[geometry] = {name: self._data(name, part) for name, part in loaded.items()}
        return self._loaded[geometry][split]

    def _require_images(self, geometry: Geometry | None) -> Geometry:
        if geometry is None:
            raise BadInput(f"{self.request.path} holds images, but the model takes features.")
        return geometry

    def _require_features(self, geometry: Geometry | None) -> None:
        if geometry is not None:
            raise BadInput(f"{self.request.path} holds features, but the model takes images.")

    def _describe(self, position: int, reason: str) -> str:
        return f"{self.ids[position]}: {reason}"

    def _account_for(self, loaded: dict[str, Loaded]) -> None:
        failures = [
            self._describe(position, reason)
            for part in loaded.values()
            for position, reason in part.failures.items()
        ]
        if failures and not self.request.skip_bad:
            raise UnreadableInputs(
                f"{len(failures):,} of the {self.noun} in {self.request.path} cannot be read:\n  "
                + "\n  ".join(failures)
                + "\nRepair or remove them, or pass --skip-bad to go on without them."
            )
        notes = [f"{self.name}: read {len(self.ids) - len(failures):,} {self.noun}."]
        notes += [f"{self.name}: skipped {failure}" for failure in failures]
        self.notes = list(dict.fromkeys([*self.notes, *notes]))

    def _data(self, split: str, loaded: Loaded) -> Data:
        kept = [at for at in self._members[split] if at not in loaded.failures]
        if not kept:
            raise BadInput(f"None of the {split} {self.noun} in {self.request.path} can be read.")
        return Data(
            inputs=loaded.inputs,
            labels=None if self._labels is None else self._labels[kept],
            ids=[self.ids[at] for at in kept],
            groups=None if self._groups is None else [self._groups[at] for at in kept],
            class_names=self.class_names or None,
            fingerprint=loaded.fingerprint,
        )

    def _number_classes(self, classes: list[str], order: list[str] | None) -> None:
        # macOS stores accents in file names apart from their letters.
        classes = [unicodedata.normalize("NFC", name) for name in classes]
        trained = {classes[at] for at in self._members["train"]}
        spellings = Counter(name.casefold() for name in trained)
        if order is None:
            # "Cat" under test is the "cat" under train. Within train, "A" and "a" may be letters.
            only = {name.casefold(): name for name in trained if spellings[name.casefold()] == 1}
            classes = [only.get(name.casefold(), name) for name in classes]
        names = order or sorted(set(classes), key=natural_order)
        names = [unicodedata.normalize("NFC", name) for name in names]
        if not 2 <= len(names) <= MAX_CLASSES:
            raise BadInput(
                f"{self.request.path} needs from 2 to {MAX_CLASSES:,} classes, "
                f"but has {len(names):,}: {some(names)}."
            )
        if alike := [name for name in names if spellings[name.casefold()] > 1]:
            self.notes.append(f"{self.name}: classes differ only in letter case: {some(alike)}.")
        if untrained := [name for name in names if name not in trained]:
            self.notes.append(f"{self.name}: no training data for the classes {some(untrained)}.")
        index = {name: position for position, name in enumerate(names)}
        self.class_names = names
        self._labels = np.array([index[name] for name in classes], np.int64)

    def _check_groups(self, splits: list[str]) -> None:
        first: dict[str, int] = {}
        for position, group in enumerate(self._groups or ()):
            other = first.setdefault(group, position)
            if splits[other] != splits[position]:
                raise BadInput(
                    f"The group {group!r} of {self.request.path} is in two splits: "
                    f"{self.ids[other]} in {splits[other]}, and {self.ids[position]} in "
                    f"{splits[position]}. Move it to one, or let uqbench make the splits."
                )


def natural_order(text: str) -> tuple[list[str | tuple[int, str]], str]:
    """A sort key that puts "2" before "10" and ignores letter case, like timm's folder reader."""
    parts = re.split(r"([0-9]+)", text.lower())
    return [
        (len(part.lstrip("0")), part.lstrip("0")) if position % 2 else part
        for position, part in enumerate(parts)
    ], text


def printable(name: str) -> str:
    """A file name as valid text: bytes that are not UTF-8 are spelt out, as in `\\xe9`."""
    return os.fsencode(name).decode("utf-8", "backslashreplace")


def split_named(text: str, place: str) -> str:
    if text.lower() not in SPLIT_NAMES:
        raise BadInput(f"{place}: the split is {text!r}, but must be train, val or test.")
    return SPLIT_NAMES[text.lower()]


def groups_from_names(request: Request, ids: list[str], notes: list[str]) -> list[str] | None:
    """Each file's group: what the pattern's parentheses, or else all of it, match in its name."""
    if request.group is None:
        return None
    example = "For example, '^([^_]+)_' takes what precedes the first underscore."
    try:
        pattern = re.compile(request.group)
    except re.error as error:
        raise BadInput(
            f"The group {request.group!r} is no regular expression: {error}. {example}"
        ) from error
    names = ids if "/" in request.group else [path.rpartition("/")[2] for path in ids]
    groups = [
        ("/".join(match.groups("")) if pattern.groups else match[0]) if match else ""
        for match in map(pattern.search, names)
    ]
    if unmatched := [path for path, group in zip(ids, groups, strict=True) if not group]:
        if request.labelled:
            raise BadInput(
                f"The group {request.group!r} is neither a column of {request.path} nor a "
                f"pattern that matches {some(unmatched, 3)}. {example}"
            )
        notes.append(f"{request.path.name}: {len(unmatched):,} files without a group count singly.")
    return [group or path for path, group in zip(ids, groups, strict=True)]


def missing_group(request: Request, names: Sequence[str], notes: list[str]) -> None:
    """The asked group is no column. OoD data comes from elsewhere, and may do without."""
    if request.labelled:
        raise BadInput(f"{request.path} has no {request.group!r} to group by, only {some(names)}.")
    notes.append(f"{request.path.name}: no {request.group!r} to group by, so inputs count singly.")
