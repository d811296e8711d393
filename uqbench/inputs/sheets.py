"""CSVs as sources: image paths, or numeric features, with labels, splits and groups."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from uqbench.inputs import tables
from uqbench.inputs.decoded import Loaded
from uqbench.inputs.images.files import ImageFiles
from uqbench.inputs.images.folders import IMAGE_SUFFIXES
from uqbench.inputs.reader import (
    SPLIT_NAMES,
    Catalogue,
    Reader,
    Reading,
    groups_from_names,
    missing_group,
)
from uqbench.inputs.rows.counters import counts_rows, is_saved_index
from uqbench.interface.preprocessing import Geometry
from uqbench.messages.errors import BadInput

# Of several names in one table, the first counts.
PATH_COLUMNS = (
    "path", "file", "filename", "file_name", "filepath", "file_path", "image", "image_path",
)  # fmt: skip
LABEL_COLUMNS = ("label", "labels", "class", "class_name", "target", "category")
_NEVER_FEATURES = ("id", "split", "group", "is_ood", *LABEL_COLUMNS)


def open_sheet(reading: Reading) -> Reader:
    known = [*PATH_COLUMNS, *_NEVER_FEATURES, *filter(None, [reading.group])]
    table = tables.read_table(reading.path, required=reading.columns or (), optional=known)
    label = next((name for name in LABEL_COLUMNS if name in table), None)
    classes = splits = None
    if reading.labelled:
        tables.require_columns(table, [label or "label"])
        classes = tables.filled(table, label or "label")
        if "split" in table:
            cells = table["split"]
            for line, cell in cells[~cells.str.lower().isin(list(SPLIT_NAMES))].items():
                raise BadInput(
                    f"{reading.path}, line {line}: the split is {cell!r}, not train, val or test."
                )
            splits = [SPLIT_NAMES[cell.lower()] for cell in cells]
    group = tables.column_name(reading.group or "")
    groups = tables.filled(table, group) if group in table else None
    notes: list[str] = []
    if reading.columns is None and (column := _path_column(table)):
        # Windows separates folders with backslashes.
        ids = [Path(cell.replace("\\", "/")).as_posix() for cell in tables.filled(table, column)]
        _require_distinct(table, ids)
        groups = groups or groups_from_names(reading, ids, notes)
        files = [reading.path.parent / path for path in ids]
        return ImageFiles(reading, Catalogue(ids, classes, splits, groups), files, notes)
    if reading.group and groups is None:
        missing_group(reading, list(table.columns), notes)
    ids = [str(row + 1) for row in range(len(table))]
    if "id" in table and table["id"].is_unique and (table["id"] != "").all():
        ids = table["id"].tolist()
    columns = reading.columns
    if columns is None:
        others = [name for name in table if name not in (*_NEVER_FEATURES, group)]
        columns = _features(reading, table, others, [label, "split"], notes)
    if not columns:
        lack = f"{reading.path} has neither a 'path' column nor columns of features."
        raise BadInput(" ".join([lack, *notes]))
    return FeatureTable(reading, Catalogue(ids, classes, splits, groups), table, columns, notes)


def _features(
    reading: Reading,
    table: pd.DataFrame,
    names: list[str],
    parts: list[str | None],
    notes: list[str],
) -> list[str]:
    """`parts` are the columns at whose changes a count of the rows may start again."""
    # "12 kg" was meant as a number, so its column stays in and is refused.
    numeric = [
        name
        for name in names
        if table[name].str.match(r"\W*\d").any() or tables.is_boolean(table[name])
    ]
    if text := sorted(set(names) - set(numeric)):
        notes.append(f"{reading.path.name}: ignored the text columns {tables.some(text)}.")
    counters = [name for name in numeric if is_saved_index(name, table[name])]
    # A model's features are settled by its training data. In other data, one may count by chance.
    if reading.width is not None and len(numeric) == reading.width:
        counters = []
    elif len(numeric) - len(counters) != reading.width and (reading.labelled or reading.width):
        sections = table[[name for name in parts if name in table]]
        counters = [
            name for name in numeric if name in counters or counts_rows(table[name], sections)
        ]
    if counters:
        notes.append(
            f"{reading.path.name}: ignored {tables.some(counters)}, for counting the rows."
        )
    return [name for name in numeric if name not in counters]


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


class FeatureTable(Reader):
    noun = "rows"

    def __init__(
        self,
        reading: Reading,
        catalogue: Catalogue,
        table: pd.DataFrame,
        columns: Sequence[str],
        notes: Sequence[str],
    ) -> None:
        super().__init__(reading, catalogue, notes)
        self.columns = names = [tables.column_name(name) for name in columns]
        self._values = tables.numbers_or_nan(table, names, np.float32, booleans=True)
        valid = np.isfinite(self._values)
        if reading.columns is None and not valid.any(axis=0).all():
            name = names[int(np.argmin(valid.any(axis=0)))]
            raise BadInput(
                f"{reading.path}, line {table.index[0]}: {tables.not_a_number(table, 0, name)} "
                "No cell of it is. Make them plain numbers, or remove the column."
            )
        self._failures = {
            row: f"line {table.index[row]}: "
            + tables.not_a_number(table, row, names[int(np.argmin(valid[row]))])
            for row in np.flatnonzero(~valid.all(axis=1)).tolist()
        }
        if reading.labelled:
            self.notes.append(f"{self.name}: the features are {tables.some(names)}.")

    def native_shape(self) -> tuple[int, ...]:
        return (self._values.shape[1],)

    def stream(self, geometry: Geometry | None) -> Iterator[np.ndarray | str]:
        self._require_features(geometry)
        return (self._failures.get(row, values) for row, values in enumerate(self._values))

    def _load(self, split: str, members: list[int], geometry: Geometry | None) -> Loaded:
        self._require_features(geometry)
        failures = {
            row: self._failures[at] for row, at in enumerate(members) if at in self._failures
        }
        return Loaded(self._values[[at for at in members if at not in self._failures]], failures)

    def _describe(self, position: int, reason: str) -> str:
        return reason
