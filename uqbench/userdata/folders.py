"""Folders of images: which files count, and what their places say about class and split."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from uqbench.errors import BadInput
from uqbench.userdata.catalogue import (
    SPLIT_NAMES,
    Catalogue,
    Request,
    groups_from_names,
    natural_order,
    printable,
)
from uqbench.userdata.files import ImageFiles
from uqbench.userdata.tables import some

_READABLE = ".jpg .jpeg .jpe .jfif .png .bmp .gif .tif .tiff .webp .ppm .pgm .pbm .pnm .jp2 .avif"
# These are listed as unreadable: to ignore them would silently drop a phone's or a scanner's data.
_UNREADABLE = ".heic .heif .jxl .dcm"
IMAGE_SUFFIXES = (*_READABLE.split(), *_UNREADABLE.split())
_SYSTEM_FOLDERS = ("__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found")

Place = tuple[str, ...]
"""A file's path below the folder, in parts."""


def open_folder(request: Request) -> ImageFiles:
    ignored: Counter[str] = Counter()
    places = list(_walk(request.path, (), ignored, frozenset()))
    if not places:
        raise BadInput(f"{request.path} holds no images{_ignored(ignored, '; it has')}.")
    classes = splits = None
    if request.labelled:
        places, classes, splits = _labelled(request.path, places, ignored)
    name = printable(request.path.absolute().name)
    notes = [f"{name}{_ignored(ignored, ': ignored')}."] if ignored else []
    ids = [printable("/".join(place)) for place in places]
    catalogue = Catalogue(ids, classes, splits, groups_from_names(request, ids, notes))
    return ImageFiles(request, catalogue, [request.path.joinpath(*at) for at in places], notes)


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
        elif name.endswith(IMAGE_SUFFIXES):
            yield (*place, entry.name)
        else:
            ignored[printable(Path(name).suffix) or "without a suffix"] += 1


def _ignored(ignored: Counter[str], lead: str) -> str:
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in ignored.most_common(10))
    return f"{lead} {ignored.total():,} other files or folders ({kinds})" if ignored else ""


def _labelled(
    folder: Path, places: list[Place], ignored: Counter[str]
) -> tuple[list[Place], list[str], list[str] | None]:
    """The images that have a class, with their classes and, if folders give them, their splits."""
    depth = 1 if _has_split_folders(folder, places) else 0
    kept = []
    for place in places:
        if depth and len(place) > 1 and place[0].lower() not in SPLIT_NAMES:
            ignored[f"images in {printable(place[0])}/, which is no split"] += 1
        elif len(place) < depth + 2:
            ignored["images outside the class folders"] += 1
        else:
            kept.append(place)
    if not kept:
        raise BadInput(
            f"{folder} has no class folders. Put each class's images in a folder of its name, "
            "or list them in a CSV with the columns path and label."
        )
    splits = [SPLIT_NAMES[place[0].lower()] for place in kept] if depth else None
    return kept, [printable(place[depth]) for place in kept], splits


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
