"""A table that lists image files, by their paths or by their names alone."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from uqbench.inputs import tables
from uqbench.inputs.catalogue import Catalogue, groups_from_names
from uqbench.inputs.images.files import IMAGE_SUFFIXES, ImageFiles
from uqbench.inputs.reader import Reading
from uqbench.inputs.sheets import NO_INPUTS, PATH_COLUMNS, CsvFile
from uqbench.messages.errors import BadInput

_OF_IMAGES = re.compile(r"(image|img|photo|picture)s?(_?(file|path))?(_?(name|id))?")
_OF_NUMBERED = re.compile(r".*id|id_.*|.*name|.*file.*|.*index.*")
_EMBEDDING = 16  # columns of numbers, from which they are the inputs, even beside images
_DEEPEST, _MOST_FOLDERS, _PROBED = 2, 200, 8
_SUFFIXES = ("", *IMAGE_SUFFIXES, *(each.upper() for each in IMAGE_SUFFIXES))


def open_sheet(kind: type, reading: Reading, sheet: CsvFile) -> ImageFiles | None:
    if reading.columns is not None or not (found := _find_images(reading, sheet)):
        return None
    column, folder = found
    names = _names(tables.filled(sheet.table, column))
    _require_distinct(sheet.table, names)
    ids, notes = [_completed(folder, name) or name for name in names], [*sheet.notes]
    if column not in PATH_COLUMNS or folder != reading.path.parent:
        place = os.path.relpath(folder, reading.root or reading.path.parent)
        notes.append(f"{reading.path.name}: its inputs are the images of {column!r}, in {place}/.")
    groups = sheet.groups or groups_from_names(reading, ids, notes)
    catalogue = Catalogue(ids, sheet.classes, sheet.splits, groups, lines=sheet.table.index)
    return ImageFiles(kind, reading, catalogue, [folder / each for each in ids], notes)


def _find_images(reading: Reading, sheet: CsvFile) -> tuple[str, Path] | None:
    """The column that names them, and the folder that its names start from."""
    table, beside = sheet.table, reading.path.parent
    for column in filter(table.__contains__, PATH_COLUMNS):
        if column == "path" or any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in table[column]):
            return column, _folder_of(reading, table[column]) or beside
    others = [name for name in table if name not in (*NO_INPUTS[1:], sheet.label, sheet.group)]
    numeric = {name for name in others if re.match(r"[+-]?[.,]?\d", table[name].iloc[0])}
    if len(numeric) > _EMBEDDING or reading.width:
        return None
    for column in sorted(others, key=lambda name: not _OF_IMAGES.fullmatch(name)):
        cells, features = table[column], sorted(numeric - {column})
        are_images = _OF_IMAGES.fullmatch(column) or cells.iloc[0].lower().endswith(IMAGE_SUFFIXES)
        names = are_images or column not in numeric or _OF_NUMBERED.fullmatch(column)
        if not (names and cells.is_unique):
            continue
        folder = _folder_of(reading, cells)
        if folder and (are_images or not features):
            return column, folder
        other_way = f"To take {tables.some(features)} as the inputs, delete {column!r}."
        if folder:
            raise BadInput(
                f"The column {column!r} of {reading.path} names the images in {folder}. To take "
                f"those as the inputs, rename it 'image'. {other_way}"
            )
        if are_images:
            raise BadInput(
                f"The column {column!r} of {reading.path} names images, such as {cells.iloc[0]!r}, "
                f"that are not in or below {reading.root or beside}. Name their folder with "
                f"--root. {other_way * bool(features)}".strip()
            )
    return None


def _folder_of(reading: Reading, cells: pd.Series) -> Path | None:
    sample = _names(cells[:: 1 + len(cells) // _PROBED].tolist())

    def holds_them(folder: Path) -> bool:
        missing = (name for name in sample if not _completed(folder, name))
        return len([*islice(missing, most := (len(sample) + 1) // 2)]) < most

    starts = [*filter(None, [reading.root]), reading.path.parent]
    if start := next(filter(holds_them, starts[::-1]), None):
        return start
    found = [*filter(holds_them, islice(_folders_below(starts[0]), _MOST_FOLDERS))]
    # train/ and test/ may each count their images from 0.
    found = [x for x in found if tables.stem(reading.path).lower() in x.name.lower()] or found
    if found[1:]:
        raise BadInput(
            f"The images that {reading.path} names are in both {found[0]} and {found[1]}. Name "
            "the one that you mean with --root."
        )
    return found[0] if found else None


def _folders_below(top: Path) -> Iterator[Path]:
    level = [top]
    for _ in range(_DEEPEST):
        below = (each for folder in level for each in islice(os.walk(folder), 1))
        level = [Path(x, name) for x, names, _ in below for name in sorted(names) if name[0] != "."]
        yield from (level := level[:_MOST_FOLDERS])


def _completed(folder: Path, name: str) -> str | None:
    """The name with the suffix that its image has there."""
    suffixes = _SUFFIXES[:1] if name.lower().endswith(IMAGE_SUFFIXES) else _SUFFIXES
    is_file = os.path.isfile  # which, unlike Path's, takes a name that is too long
    return next((name + x for x in suffixes if is_file(folder / (name + x))), None)


def _names(cells: list[str]) -> list[str]:
    # Windows separates folders with backslashes.
    return [Path(cell.replace("\\", "/")).as_posix() for cell in cells]


def _require_distinct(table: pd.DataFrame, paths: list[str]) -> None:
    first: dict[str, int] = {}
    for line, path in zip(table.index, paths, strict=True):
        if first.setdefault(path, line) != line:
            raise BadInput(
                f"{table.attrs['path']} lists {path!r} twice, on lines {first[path]} and {line}."
            )
