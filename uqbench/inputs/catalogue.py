"""What all forms of users' data share: named inputs with classes, splits and groups."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.inputs.decoded import Loaded
from uqbench.inputs.label_faults import gaps, slips
from uqbench.inputs.labels import class_key, speller
from uqbench.inputs.reader import Reader, Reading
from uqbench.inputs.tables import some, stem
from uqbench.interface.dataset import Data
from uqbench.messages.errors import BadInput
from uqbench.store.cache import stamp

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
class Catalogue:
    """One entry per input in each list."""

    ids: list[str]
    classes: list[str] | None = None
    splits: list[str] | None = None
    groups: list[str] | None = None
    class_order: list[str] | None = None
    """All the classes, where the file itself numbers them."""
    lines: Sequence[int] | None = None
    """Where the file has each input, if it has lines."""


class UnreadableInputs(BadInput):
    """Lists every input of a set that cannot be read."""


class FileReader(Reader):
    """A user's data, listed but not yet loaded."""

    noun = "inputs"

    def __init__(
        self,
        kind: Any,
        reading: Reading,
        catalogue: Catalogue,
        notes: Sequence[str] = (),
        name: str | None = None,
    ) -> None:
        path = Path(os.path.normpath(reading.path.absolute()))
        self.kind, self.reading = kind, reading
        self.name = printable(name or (path.name if path.is_dir() else stem(path))) or "data"
        self.notes = list(notes)
        self.ids = catalogue.ids
        self._groups = catalogue.groups
        self._stamps = {reading.path: stamp(reading.path)} if reading.path.is_file() else {}
        if not reading.labelled and len(set(self._groups or ())) == 1:
            # A pattern made for the training files may take just "IMG" from a camera's names.
            self.notes.append(f"{self.name}: all inputs have the same group, so they count singly.")
            self._groups = None
        self._loaded: dict[Any, dict[str, Data]] = {}
        splits = ["test"] * len(self.ids)
        if reading.labelled:
            splits = catalogue.splits or ["train"] * len(self.ids)
        self._members = {
            split: members
            for split in ("train", "validation", "test")
            if (members := [at for at, name in enumerate(splits) if name == split])
        }
        self.splits = tuple(self._members)
        self.class_names: list[str] = []
        self._labels: np.ndarray | None = None
        if reading.labelled and catalogue.classes is not None:
            if "train" not in self.splits:
                raise BadInput(f"{reading.path} has no training data, only {some(self.splits)}.")
            self._number_classes(catalogue.classes, catalogue.class_order)
            if catalogue.class_order is None:
                self._refuse_faulty_labels(catalogue.lines)
            self._check_groups(splits)

    def stream(self, kind: Any) -> Iterator[np.ndarray | str]:
        """Each input in the order of `ids`, or why it cannot be read. Nothing is cached."""
        raise NotImplementedError

    def _load(self, split: str, members: list[int], kind: Any) -> Loaded:
        raise NotImplementedError

    def take_as(self, split: str) -> None:
        """All its inputs are that split, for a classifier that comes with no training data."""
        self._members, self.splits = {split: [*range(len(self.ids))]}, (split,)

    def addresses(self) -> Iterator[str]:
        """Where each input is, for a detector's answers."""
        return (f"{self.reading.path}:{row}" for row in self.ids)

    def load(self, split: str, kind: Any) -> Data:
        """The first call reads all splits, so that one error lists every bad input."""
        kind.require_same(self.kind, self.reading.path)
        if kind.geometry not in self._loaded:
            loaded = {name: self._load(name, at, kind) for name, at in self._members.items()}
            self._account_for(loaded)
            self._loaded[kind.geometry] = {x: self._data(x, part) for x, part in loaded.items()}
        return self._loaded[kind.geometry][split]

    def changes(self) -> list[str]:
        return [
            f"{printable(str(file))} was {'changed' if now else 'deleted'} during the run."
            for file, before in self._stamps.items()
            if (now := stamp(file)) != before
        ]

    def _describe(self, position: int, reason: str) -> str:
        return f"{self.ids[position]}: {reason}"

    def _account_for(self, loaded: dict[str, Loaded]) -> None:
        failures = [
            self._describe(self._members[split][position], reason)
            for split, part in loaded.items()
            for position, reason in part.failures.items()
        ]
        if failures and not self.reading.skip_bad:
            raise UnreadableInputs(
                f"{len(failures):,} of the {self.noun} in {self.reading.path} cannot be read:\n  "
                + "\n  ".join(failures)
                + "\nRepair or remove them, or pass --skip-bad to go on without them."
            )
        notes = [f"{self.name}: read {len(self.ids) - len(failures):,} {self.noun}."]
        notes += [f"{self.name}: skipped {failure}" for failure in failures]
        notes += [note for part in loaded.values() for note in part.notes]
        self.notes = list(dict.fromkeys([*self.notes, *notes]))

    def _data(self, split: str, loaded: Loaded) -> Data:
        kept = [at for row, at in enumerate(self._members[split]) if row not in loaded.failures]
        if not kept:
            raise BadInput(f"None of the {split} {self.noun} in {self.reading.path} can be read.")
        return Data(
            inputs=loaded.inputs,
            labels=None if self._labels is None else self._labels[kept],
            ids=[self.ids[at] for at in kept],
            groups=None if self._groups is None else [self._groups[at] for at in kept],
            class_names=self.class_names or None,
            fingerprint=loaded.fingerprint,
            hashes=loaded.hashes,
            sketches=loaded.sketches,
        )

    def _number_classes(self, classes: list[str], order: list[str] | None) -> None:
        # macOS stores accents in file names apart from their letters.
        classes = [unicodedata.normalize("NFC", name) for name in classes]
        trained = dict.fromkeys(classes[at] for at in self._members["train"])
        if order is None:
            spelt = speller(trained)
            spelling = {name: spelt(name) for name in dict.fromkeys(classes)}
            first: dict[str, str] = {}  # also of the classes that training lacks
            for name, known in spelling.items():
                spelling[name] = first.setdefault(class_key(known), known)
            if same := [name for name in trained if spelling[name] != name]:
                self.notes.append(
                    f"{self.name}: the labels {same[0]!r} and {spelling[same[0]]!r} are one class."
                )
            classes = [spelling[name] for name in classes]
        spellings = Counter(name.casefold() for name in trained)
        names = order or sorted(set(classes), key=natural_order)
        names = [unicodedata.normalize("NFC", name) for name in names]
        if not 2 - self.reading.partly <= len(names) <= MAX_CLASSES:
            raise BadInput(
                f"{self.reading.path} needs from 2 to {MAX_CLASSES:,} classes, "
                f"but has {len(names):,}: {some(names)}."
            )
        if alike := [name for name in names if spellings[name.casefold()] > 1]:
            self.notes.append(f"{self.name}: classes differ only in letter case: {some(alike)}.")
        if untrained := [name for name in names if name not in trained]:
            self.notes.append(f"{self.name}: no training data for the classes {some(untrained)}.")
        index = {name: position for position, name in enumerate(names)}
        self.class_names = names
        self._labels = np.array([index[name] for name in classes], np.int64)

    def _refuse_faulty_labels(self, lines: Sequence[int] | None) -> None:
        assert self._labels is not None
        labels, names = self._labels, self.class_names
        path, listed = self.reading.path, self.reading.classes
        counts = dict(zip(names, np.bincount(labels).tolist(), strict=True))

        def where(name: str) -> str:
            rows = np.flatnonzero(labels == names.index(name))
            places = [self.ids[at] if lines is None else f"line {lines[at]}" for at in rows[:5]]
            return f"{path}, {', '.join(places)}{f' and {len(rows) - 5:,} more' * (len(rows) > 5)}"

        remedy = "If it is a class of its own, list all the classes in --classes."
        for gap in () if path.is_dir() else sorted(gaps(names, listed)):
            raise BadInput(f"{where(gap)}: {gap!r} is a missing label. Fill it in. {remedy}")
        for slip, likely in slips(counts, listed):
            raise BadInput(
                f"{where(slip)}: the label {slip!r} is likely to be {likely!r}, which "
                f"{counts[likely]:,} inputs have. Correct it. {remedy}"
            )

    def _check_groups(self, splits: list[str]) -> None:
        first: dict[str, int] = {}
        for position, group in enumerate(self._groups or ()):
            other = first.setdefault(group, position)
            if splits[other] != splits[position]:
                raise BadInput(
                    f"The group {group!r} of {self.reading.path} is in two splits: "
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


def groups_from_names(reading: Reading, ids: list[str], notes: list[str]) -> list[str] | None:
    """Each file's group: what the pattern's parentheses, or else all of it, match in its name."""
    if reading.group is None:
        return None
    example = "For example, '^([^_]+)_' takes what precedes the first underscore."
    try:
        pattern = re.compile(reading.group)
    except re.error as error:
        raise BadInput(
            f"The group {reading.group!r} is no regular expression: {error}. {example}"
        ) from error
    names = ids if "/" in reading.group else [path.rpartition("/")[2] for path in ids]
    groups = [
        ("/".join(match.groups("")) if pattern.groups else match[0]) if match else ""
        for match in map(pattern.search, names)
    ]
    if unmatched := [path for path, group in zip(ids, groups, strict=True) if not group]:
        if reading.labelled:
            raise BadInput(
                f"The group {reading.group!r} is neither a column of {reading.path} nor a "
                f"pattern that matches {some(unmatched, 3)}. {example}"
            )
        notes.append(f"{reading.path.name}: {len(unmatched):,} files without a group count singly.")
    return [group or path for path, group in zip(ids, groups, strict=True)]


def missing_group(reading: Reading, names: Sequence[str], notes: list[str]) -> None:
    """The asked group is no column. OoD data comes from elsewhere, and may do without."""
    if reading.labelled:
        raise BadInput(f"{reading.path} has no {reading.group!r} to group by, only {some(names)}.")
    notes.append(f"{reading.path.name}: no {reading.group!r} to group by, so inputs count singly.")
