"""A table whose columns are features."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from uqbench.inputs import tables
from uqbench.inputs.catalogue import Catalogue, FileReader, missing_group
from uqbench.inputs.counters import counts_rows, identifies, is_saved_index
from uqbench.inputs.decoded import Loaded
from uqbench.inputs.reader import Reading
from uqbench.inputs.rows.column_types import Holds, type_of
from uqbench.inputs.rows.encoding import MOST_NAMED, EncodedColumn, Encoding, category_of
from uqbench.inputs.rows.values import Values, values_of
from uqbench.inputs.sheets import LABEL_COLUMNS, NO_INPUTS, CsvFile
from uqbench.inputs.subset import Subset
from uqbench.messages.errors import BadInput


def _features(reading: Reading, sheet: CsvFile, notes: list[str]) -> dict[str, Holds]:
    table, width = sheet.table, reading.width
    names = [name for name in table if name not in (*NO_INPUTS, sheet.group, sheet.label)]
    types = {name: type_of(table, name) for name in names}
    unused = [name for name in LABEL_COLUMNS if name in table and name != sheet.label]
    if reading.labelled and "category" in unused and _is_a_feature(sheet, "category"):
        unused.remove("category")
        types["category"] = Holds.CATEGORIES
    if unused and reading.labelled:
        notes.append(f"{reading.path.name}: ignored {tables.some(unused)}, as other labels.")
    if reading.labelled and "group" in table and "group" not in (sheet.group, sheet.label):
        notes.append(f"{reading.path.name}: ignored 'group'. To split by it, pass --group group.")
    if width:
        types |= {name: Holds.TEXT for name in types if types[name] is Holds.CATEGORIES}
    numeric = [name for name in types if types[name] is Holds.NUMBERS]
    counters = [name for name in numeric if is_saved_index(name, table[name])]
    # A model's features are settled by its training data. In other data, one may count by chance.
    if len(numeric) == width:
        counters = []
    elif len(numeric) - len(counters) != width and (reading.labelled or reading.partly or width):
        # A count of the rows may start again where one of these changes.
        sections = table[[name for name in (sheet.label, "split") if name in table]]
        for name in (name for name in numeric if name not in counters):
            if counts_rows(table[name], sections):
                counters.append(name)
            elif identifies(name, table[name], sections):
                types[name] = Holds.IDENTIFIERS
    types |= dict.fromkeys(counters, Holds.COUNT)
    kept: dict[str, Holds] = {
        name: x for name, x in types.items() if x in (Holds.NUMBERS, Holds.CATEGORIES)
    }
    for why in Holds:
        if ignored := [name for name in types if types[name] is why and name not in kept]:
            listed = tables.some(ignored, MOST_NAMED)
            notes.append(f"{reading.path.name}: ignored {listed}, {why.value}.")
    for name in (name for name in kept if reading.labelled and kept[name] is Holds.CATEGORIES):
        if _tells_the_class(sheet, name):
            notes.append(
                f"{reading.path.name}: {name!r} tells the class of every row. If new rows will "
                f"not have it, pass --ignore {name}."
            )
    return kept


def _tells_the_class(sheet: CsvFile, name: str) -> bool:
    return len(sheet.table[[name, sheet.label]].drop_duplicates()) == sheet.table[name].nunique()


def _is_a_feature(sheet: CsvFile, name: str) -> bool:
    return not _tells_the_class(sheet, name) and type_of(sheet.table, name) is Holds.CATEGORIES


def _refuse_remarks(sheet: CsvFile, names: list[str]) -> None:
    """A footnote below the labels would pass for a class, whose values are all missing."""
    table = sheet.table
    alone = table[table.groupby(sheet.label)[sheet.label].transform("size") == 1]
    for line in alone.index[(alone[names] == "").all(axis=1)]:
        raise BadInput(
            f"{table.attrs['path']}, line {line}: {alone[sheet.label][line][:60]!r} has no values "
            "beside it, and looks like a remark. Delete that row."
        )


def _column(name: str, holds: Holds, cells: pd.Series) -> EncodedColumn:
    if holds is Holds.NUMBERS:
        return EncodedColumn(name=name)
    return EncodedColumn(name=name, categories=tuple({*map(category_of, cells.unique())}))


class FeatureTable(FileReader):
    noun = "rows"
    encoding: Encoding | None = None
    """Its columns with all their categories, if it is what decides them. Nothing is learnt yet."""

    def __init__(self, kind: type, reading: Reading, sheet: CsvFile) -> None:
        table, notes = sheet.table, [*sheet.notes]
        if reading.group and sheet.groups is None:
            missing_group(reading, list(table.columns), notes)
        names = [tables.column_name(name) for name in reading.columns or ()]
        if reading.columns is None:
            names = list(types := _features(reading, sheet, notes))
            self.encoding = Encoding(columns=tuple(_column(x, types[x], table[x]) for x in types))
        if not names:
            lack = f"{reading.path} has neither a 'path' column nor columns of features."
            raise BadInput(" ".join([lack, *notes]))
        if reading.labelled:
            _refuse_remarks(sheet, names)
        catalogue = Catalogue(
            sheet.ids, sheet.classes, sheet.splits, sheet.groups, lines=table.index
        )
        super().__init__(kind, reading, catalogue, notes)
        self.columns = self._names = names
        self._lines, self._content = table.index, table

    def native_shape(self) -> tuple[int, ...]:
        return (len(self._names),)

    def stream(self, kind: Any) -> Iterator[np.ndarray | str]:
        stored, failures = self._values(kind)
        return (
            self._describe(at, failures[at]) if at in failures else row
            for at, row in enumerate(stored)
        )

    def points(self, subset: Subset) -> np.ndarray | None:
        if (points := super().points(subset)) is None or np.isnan(points).any():
            return None
        return None if self.encoding and self.encoding.categorical else points

    def _values(self, kind: Any) -> Values:
        """They take the place of the cells, which are several times their size."""
        if not isinstance(self._content, Values):
            self._content = values_of(self._content, self._names, kind.encoding)
        return self._content

    def _load(self, split: str, members: list[int], kind: Any) -> Loaded:
        stored, wrong = self._values(kind)
        failures = {row: wrong[at] for row, at in enumerate(members) if at in wrong}
        return Loaded(stored[[at for at in members if at not in wrong]], failures)

    def _describe(self, position: int, reason: str) -> str:
        return f"line {self._lines[position]}: {reason}"
