"""Folders of inputs: which files count, and what their places say about class and split."""

import os
import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from uqbench.inputs.catalogue import (
    SPLIT_NAMES,
    Catalogue,
    groups_from_names,
    natural_order,
    printable,
)
from uqbench.inputs.labels import speller
from uqbench.inputs.reader import Reading
from uqbench.inputs.tables import is_table, some
from uqbench.messages.errors import BadInput

_SYSTEM_FOLDERS = ("__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found")
_CONTAINERS = {"images", "Images", "img", "imgs", "JPEGImages", "data"}
_LABEL_THEM = (
    "Labels that are kept apart from the images go in a CSV with the columns path and label, or "
    "in a text file of `path label` lines."
)

Place = tuple[str, ...]
"""A file's path below the folder, in parts."""


class Folder:
    """All the files in it. A kind of input takes those with its suffixes."""

    def __init__(self, reading: Reading) -> None:
        self._reading, self._ignored = reading, Counter[str]()
        only: list[Place] = [(name,) for name in reading.only]
        self._places = only or list(_walk(reading.path, (), self._ignored, frozenset()))

    def count(self, suffixes: str | tuple[str, ...]) -> int:
        return sum(place[-1].lower().endswith(suffixes) for place in self._places)

    def catalogue(
        self, suffixes: tuple[str, ...], noun: str
    ) -> tuple[Catalogue, list[Path], list[str]]:
        """With the files, and notes on those that do not count."""
        reading, ignored, places = self._reading, self._ignored.copy(), []
        for place in self._places:
            if (name := place[-1].lower()).endswith(suffixes):
                places.append(place)
            else:
                ignored[printable(Path(name).suffix) or "without a suffix"] += 1
        if not places:
            raise BadInput(f"{reading.path} holds no {noun}{_ignored(ignored, '; it has')}.")
        classes = splits = None
        if reading.labelled:
            places, classes, splits = _labelled(reading.path, places, ignored, noun)
        name = printable(reading.path.absolute().name)
        notes = [f"{name}{_ignored(ignored, ': ignored')}."] if ignored else []
        ids = [printable("/".join(place)) for place in places]
        catalogue = Catalogue(ids, classes, splits, groups_from_names(reading, ids, notes))
        return catalogue, [reading.path.joinpath(*at) for at in places], notes


def _walk(
    folder: Path, place: Place, ignored: Counter[str], above: frozenset[Path]
) -> Iterator[Place]:
    if (real := folder.resolve()) in above:
        ignored["links to a parent folder"] += 1
        return
    with os.scandir(folder) as scan:
        entries = sorted(scan, key=lambda entry: natural_order(entry.name))
    for entry in entries:
        name = entry.name.lower()
        if name.startswith(".") or name in _SYSTEM_FOLDERS:
            ignored["hidden"] += 1
        elif entry.is_dir():
            yield from _walk(Path(entry), (*place, entry.name), ignored, above | {real})
        else:
            yield (*place, entry.name)


def _ignored(ignored: Counter[str], lead: str) -> str:
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in ignored.most_common(10))
    return f"{lead} {ignored.total():,} other files or folders ({kinds})" if ignored else ""


def _labelled(
    folder: Path, places: list[Place], ignored: Counter[str], noun: str
) -> tuple[list[Place], list[str], list[str] | None]:
    """The files that have a class, with their classes and, if folders give them, their splits."""
    depth = 1 if _has_split_folders(folder, places) else 0
    with_classes = {place[0] for place in places if len(place) > 2}
    kept = []
    for place in places:
        if depth and len(place) > 1 and place[0].lower() not in SPLIT_NAMES:
            ignored[f"{noun} in {printable(place[0])}/, which is no split"] += 1
        elif len(place) < depth + 2:
            bare = depth and len(place) > 1 and place[0] not in with_classes
            where = f"in {printable(place[0])}/, which has no" if bare else "outside the"
            ignored[f"{noun} {where} class folders"] += 1
        else:
            kept.append(place)
    if depth:
        _require_class_folders(folder, kept)
    if not kept:
        column = "path" if noun == "images" else "text"
        raise BadInput(
            f"{folder} has no class folders. Put each class's {noun} in a folder of its name, "
            f"or list them in a CSV with the columns {column} and label."
        )
    if not depth and len(only := {place[0] for place in kept}) == 1 and only & _CONTAINERS:
        raise BadInput(f"{folder} has no class folders, only {only.pop()}/. {_LABEL_THEM}")
    splits = [SPLIT_NAMES[place[0].lower()] for place in kept] if depth else None
    return kept, [printable(place[depth]) for place in kept], splits


def _require_class_folders(folder: Path, places: list[Place]) -> None:
    """Tiny ImageNet has val/images/, which is no class called "images"."""
    inside: dict[str, set[str]] = {}
    for top, name, *_ in places:
        inside.setdefault(top, set()).add(name)
    train = next((top for top in inside if SPLIT_NAMES[top.lower()] == "train"), None)
    if train is None:
        return
    if len(inside[train]) == 1 and inside[train] & _CONTAINERS:
        only = inside[train].pop()
        raise BadInput(f"{folder / train} has no class folders, only {only}/. {_LABEL_THEM}")
    spelt = speller(inside[train])
    bare = [
        top
        for top, names in inside.items()
        if len(names) == 1 and spelt(min(names)) not in inside[train]
    ]
    if not bare:
        return
    lists = {top: _label_files(folder / top) for top in bare}
    top = max(bare, key=lambda top: (len(lists[top]) == 1, SPLIT_NAMES[top.lower()] != "test"))
    labels = lists[top][0] if len(lists[top]) == 1 else Path("LABELS")
    raise BadInput(
        f"{folder / top} has no class folders, only {printable(min(inside[top]))}/, which is no "
        f"class of {train}/. Pass --train {shlex.quote(str(folder / train))} alone, or add "
        f"--test {shlex.quote(str(labels))} to test on those images. {_LABEL_THEM}"
    )


def _label_files(folder: Path) -> list[Path]:
    return [file for file in folder.iterdir() if file.suffix.lower() == ".txt" or is_table(file)]


def _has_split_folders(folder: Path, places: list[Place]) -> bool:
    tops = {place[0] for place in places if len(place) > 1}
    named = {top for top in tops if top.lower() in SPLIT_NAMES}
    if named == tops:
        return True
    # Beside "car" and "ship", a "train" that holds images and no folders is a class.
    nested = {place[0] for place in places if len(place) > 2} & named
    if len(nested) == 1 and len(named) == 1:
        raise BadInput(
            f"In {folder}, {nested.pop()!r} may be a split or a class, since it lies beside "
            f"{some(sorted(tops - named))}. Name that folder itself if it is a split, and rename "
            "it if it is a class."
        )
    return bool(nested)
