"""A CSV that lists image files."""

from pathlib import Path

import pandas as pd

from uqbench.inputs import tables
from uqbench.inputs.catalogue import Catalogue, groups_from_names
from uqbench.inputs.images.files import ImageFiles
from uqbench.inputs.images.folders import IMAGE_SUFFIXES
from uqbench.inputs.reader import Reading
from uqbench.inputs.sheets import PATH_COLUMNS, CsvFile
from uqbench.messages.errors import BadInput


def open_sheet(kind: type, reading: Reading, sheet: CsvFile) -> ImageFiles | None:
    if reading.columns is not None or not (column := _path_column(sheet.table)):
        return None
    # Windows separates folders with backslashes.
    ids = [Path(cell.replace("\\", "/")).as_posix() for cell in tables.filled(sheet.table, column)]
    _require_distinct(sheet.table, ids)
    notes: list[str] = []
    groups = sheet.groups or groups_from_names(reading, ids, notes)
    catalogue = Catalogue(ids, sheet.classes, sheet.splits, groups)
    return ImageFiles(kind, reading, catalogue, [reading.path.parent / x for x in ids], notes)


def _path_column(table: pd.DataFrame) -> str | None:
    for name in PATH_COLUMNS:
        if name in table and (
            name == "path" or any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in table[name])
        ):
            return name
    return None


def _require_distinct(table: pd.DataFrame, paths: list[str]) -> None:
    first: dict[str, int] = {}
    for line, path in zip(table.index, paths, strict=True):
        if first.setdefault(path, line) != line:
            raise BadInput(
                f"{table.attrs['path']} lists {path!r} twice, on lines {first[path]} and {line}."
            )
