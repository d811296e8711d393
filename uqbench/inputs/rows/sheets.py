"""A CSV whose columns are features."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from uqbench.inputs import tables
from uqbench.inputs.catalogue import Catalogue, FileReader, missing_group
from uqbench.inputs.counters import counts_rows, identifies, is_saved_index
from uqbench.inputs.decoded import Loaded
from uqbench.inputs.reader import Reading
from uqbench.inputs.sheets import LABEL_COLUMNS, NO_INPUTS, CsvFile
from uqbench.messages.errors import BadInput


def _features(
    reading: Reading,
    table: pd.DataFrame,
    names: list[str],
    parts: list[str],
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
    identifiers = []
    # A model's features are settled by its training data. In other data, one may count by chance.
    if reading.width is not None and len(numeric) == reading.width:
        counters = []
    elif len(numeric) - len(counters) != reading.width and (reading.labelled or reading.width):
        sections = table[[name for name in parts if name in table]]
        counters = [
            name for name in numeric if name in counters or counts_rows(table[name], sections)
        ]
        identifiers = [
            x for x in numeric if x not in counters and identifies(x, table[x], sections)
        ]
    for ignored, why in ((counters, "counting"), (identifiers, "identifying")):
        if ignored:
            notes.append(
                f"{reading.path.name}: ignored {tables.some(ignored)}, for {why} the rows."
            )
    return [name for name in numeric if name not in (*counters, *identifiers)]


class FeatureTable(FileReader):
    noun = "rows"

    def __init__(self, kind: type, reading: Reading, sheet: CsvFile) -> None:
        table, columns = sheet.table, reading.columns
        notes = [*sheet.notes]
        if reading.group and sheet.groups is None:
            missing_group(reading, list(table.columns), notes)
        ids = [*map(str, sheet.rows)]
        if "id" in table and table["id"].is_unique and (table["id"] != "").all():
            ids = table["id"].tolist()
        if columns is None:
            others = [name for name in table if name not in (*NO_INPUTS, sheet.group, sheet.label)]
            unused = [name for name in LABEL_COLUMNS if name in table and name != sheet.label]
            if unused and reading.labelled:
                notes.append(
                    f"{reading.path.name}: ignored {tables.some(unused)}, as other labels."
                )
            columns = _features(reading, table, others, [sheet.label, "split"], notes)
        if not columns:
            lack = f"{reading.path} has neither a 'path' column nor columns of features."
            raise BadInput(" ".join([lack, *notes]))
        catalogue = Catalogue(ids, sheet.classes, sheet.splits, sheet.groups, lines=table.index)
        super().__init__(kind, reading, catalogue, notes)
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

    def stream(self, kind: Any) -> Iterator[np.ndarray | str]:
        return (self._failures.get(row, values) for row, values in enumerate(self._values))

    def _load(self, split: str, members: list[int], kind: Any) -> Loaded:
        failures = {
            row: self._failures[at] for row, at in enumerate(members) if at in self._failures
        }
        return Loaded(self._values[[at for at in members if at not in self._failures]], failures)

    def _describe(self, position: int, reason: str) -> str:
        return reason
