"""CSVs as sources: image paths, or numeric features, with labels, splits and groups."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from uqbench.data.preprocessing import Geometry
from uqbench.errors import BadInput
from uqbench.userdata import tables
from uqbench.userdata.catalogue import (
    Catalogue,
    Loaded,
    Request,
    Source,
    groups_from_names,
    missing_group,
    split_named,
)
from uqbench.userdata.files import ImageFiles
from uqbench.userdata.folders import IMAGE_SUFFIXES

# Of several names in one table, the first counts.
PATH_COLUMNS = (
    "path", "file", "filename", "file_name", "filepath", "file_path", "image", "image_path",
)  # fmt: skip
LABEL_COLUMNS = ("label", "labels", "class", "class_name", "target", "category")
_NEVER_FEATURES = ("id", "split", "group", *LABEL_COLUMNS)


def open_sheet(request: Request) -> Source:
    known = [*PATH_COLUMNS, *_NEVER_FEATURES, *filter(None, [request.group])]
    table = tables.read_table(request.path, required=request.columns or (), optional=known)
    label = next((name for name in LABEL_COLUMNS if name in table), None)
    classes = splits = None
    if request.labelled:
        tables.require_columns(table, [label or "label"])
        classes = tables.filled(table, label or "label")
        if "split" in table:
            splits = [
                split_named(cell, f"{request.path}, line {line}")
                for line, cell in table["split"].items()
            ]
    group = tables.column_name(request.group or "")
    groups = tables.filled(table, group) if group in table else None
    notes: list[str] = []
    if request.columns is None and (column := _path_column(table)):
        # Windows separates folders with backslashes.
        ids = [Path(cell.replace("\\", "/")).as_posix() for cell in tables.filled(table, column)]
        _require_distinct(table, ids)
        groups = groups or groups_from_names(request, ids, notes)
        files = [request.path.parent / path for path in ids]
        return ImageFiles(request, Catalogue(ids, classes, splits, groups), files, notes)
    if request.group and groups is None:
        missing_group(request, list(table.columns), notes)
    ids = [str(row + 1) for row in range(len(table))]
    if "id" in table and table["id"].is_unique and (table["id"] != "").all():
        ids = table["id"].tolist()
    columns = request.columns
    if columns is None:
        others = [name for name in table if name not in (*_NEVER_FEATURES, group)]
        # "12 kg" was meant as a number, so its column stays in and is refused.
        columns = [name for name in others if table[name].str.match(r"\W*\d").any()]
        if text := sorted(set(others) - set(columns)):
            notes.append(f"{request.path.name}: ignored the text columns {tables.some(text)}.")
    if not columns:
        raise BadInput(f"{request.path} has neither a 'path' column nor columns of features.")
    return FeatureTable(request, Catalogue(ids, classes, splits, groups), table, columns, notes)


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


class FeatureTable(Source):
    noun = "rows"

    def __init__(
        self,
        request: Request,
        catalogue: Catalogue,
        table: pd.DataFrame,
        columns: Sequence[str],
        notes: Sequence[str],
    ) -> None:
        super().__init__(request, catalogue, notes)
        self.columns = names = [tables.column_name(name) for name in columns]
        self._values = tables.numbers_or_nan(table, names, np.float32)
        valid = np.isfinite(self._values)
        if request.columns is None and not valid.any(axis=0).all():
            name = names[int(np.argmin(valid.any(axis=0)))]
            raise BadInput(
                f"{request.path}, line {table.index[0]}: {tables.not_a_number(table, 0, name)} "
                "No cell of it is. Make them plain numbers, or remove the column."
            )
        self._failures = {
            row: f"line {table.index[row]}: "
            + tables.not_a_number(table, row, names[int(np.argmin(valid[row]))])
            for row in np.flatnonzero(~valid.all(axis=1)).tolist()
        }
        if request.labelled:
            self.notes.append(f"{self.name}: the features are {tables.some(names)}.")

    def native_shape(self) -> tuple[int, ...]:
        return (self._values.shape[1],)

    def stream(self, geometry: Geometry | None) -> Iterator[np.ndarray | str]:
        self._require_features(geometry)
        return (self._failures.get(row, values) for row, values in enumerate(self._values))

    def _load(self, split: str, members: list[int], geometry: Geometry | None) -> Loaded:
        self._require_features(geometry)
        failures = {row: self._failures[row] for row in members if row in self._failures}
        return Loaded(self._values[[row for row in members if row not in failures]], failures)

    def _describe(self, position: int, reason: str) -> str:
        return reason
