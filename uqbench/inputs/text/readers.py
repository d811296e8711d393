"""Texts in a column of a table, in files of their own, or on the lines of one file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.inputs import tables
from uqbench.inputs.catalogue import Catalogue, FileReader, missing_group
from uqbench.inputs.decoded import Loaded
from uqbench.inputs.folders import Folder
from uqbench.inputs.prose import TEXT_COLUMNS, informative, is_prose
from uqbench.inputs.reader import Reading
from uqbench.inputs.sheets import NO_INPUTS, CsvFile
from uqbench.inputs.text.tokens import MOST_CHARACTERS, hashes_of, why_unreadable
from uqbench.interface.dataset import Data
from uqbench.messages.errors import BadInput
from uqbench.store.cache import stamp

SUFFIX = ".txt"
MOST_TEXTS = 2_000_000
_MOST_BYTES_OF_LINES = 2**31
_STREAMED = 1024


class Unreadable(str):
    """In place of a text: why there is none."""


class TextReader(FileReader):
    noun = "texts"
    text_column: str | None = None

    def __init__(
        self,
        kind: type,
        reading: Reading,
        catalogue: Catalogue,
        texts: Sequence[str],
        notes: Sequence[str],
    ) -> None:
        require_few_enough(len(texts), reading.path)
        super().__init__(kind, reading, catalogue, notes)
        self._texts, self._lines = np.empty(len(texts), object), catalogue.lines
        self._texts[:] = [Unreadable(why) if (why := why_unreadable(x)) else x for x in texts]

    def native_shape(self) -> tuple[int, ...]:
        return ()

    def stream(self, kind: Any) -> Iterator[np.ndarray | str]:
        for start in range(0, len(self._texts), _STREAMED):
            texts = self._texts[start : start + _STREAMED]
            rows = kind.tokeniser.rows(texts, kind.length)
            yield from (x if isinstance(x, Unreadable) else y for x, y in zip(texts, rows))  # noqa: B905

    def _load(self, split: str, members: list[int], kind: Any) -> Loaded:
        texts = self._texts[members]
        failures: dict[int, str] = {
            at: x for at, x in enumerate(texts) if isinstance(x, Unreadable)
        }
        rows = kind.tokeniser.rows(np.delete(texts, [*failures]))
        return Loaded(rows, failures, hashes=hashes_of(rows))

    def _data(self, split: str, loaded: Loaded) -> Data:
        texts = np.delete(self._texts[self._members[split]], [*loaded.failures])
        return replace(super()._data(split, loaded), texts=texts)

    def _describe(self, position: int, reason: str) -> str:
        place = self.ids[position] if self._lines is None else f"line {self._lines[position]}"
        return f"{place}: {reason}"


class TextFiles(TextReader):
    def __init__(self, kind: type, reading: Reading, folder: Folder) -> None:
        catalogue, self._files, notes = folder.catalogue((SUFFIX,), self.noun)
        require_few_enough(len(self._files), reading.path)
        stamps = {file: stamp(file) for file in self._files}
        super().__init__(kind, reading, catalogue, [*map(text_in, self._files)], notes)
        self._stamps |= stamps

    def addresses(self) -> Iterator[str]:
        return map(str, self._files)


def require_few_enough(count: int, where: object) -> None:
    if count > MOST_TEXTS:
        raise BadInput(f"{where} has {count:,} texts, and the limit is {MOST_TEXTS:,}.")


def text_in(file: Path, most: int = 4 * MOST_CHARACTERS) -> str:
    try:
        if (size := file.stat().st_size) > most:
            return Unreadable(f"it has {size:,} bytes, and the limit is {most:,}")
        if "\0" in (text := file.read_text("utf-8-sig")):
            raise UnicodeError
    except UnicodeError:
        return Unreadable("it is not UTF-8 text")
    except OSError as error:
        return Unreadable(error.strerror)
    return text


def open_lines(kind: type, reading: Reading) -> TextReader:
    if reading.labelled:
        raise BadInput(f"{reading.path} has no labels. Give a table, or a folder for each class.")
    if isinstance(whole := text_in(reading.path, _MOST_BYTES_OF_LINES), Unreadable):
        raise BadInput(f"Cannot read {reading.path}: {whole}.")
    lines = {at: line for at, line in enumerate(whole.split("\n"), 1) if line.strip()}
    if not lines:
        raise BadInput(f"{reading.path} is empty.")
    catalogue = Catalogue([*map(str, lines)], lines=[*lines])
    note = f"{reading.path.name}: each line is a text."
    return TextReader(kind, reading, catalogue, [*lines.values()], [note])


def open_sheet(kind: type, reading: Reading, sheet: CsvFile) -> TextReader | None:
    table, taken = sheet.table, (*NO_INPUTS, sheet.label, sheet.group)
    names = [name for name in table if name not in taken]
    find = _like_training if reading.expected else _of_training
    if (column := find(reading, sheet, names)) is None:
        return None
    notes = [*sheet.notes]
    if reading.group and sheet.groups is None:
        missing_group(reading, list(table.columns), notes)
    if reading.labelled or column != tables.column_name(reading.text or ""):
        others = [name for name in names if name != column]
        unused = f", and {tables.some(others)} went unused" * bool(others)
        notes.append(f"{reading.path.name}: the texts are the column {column!r}{unused}.")
    catalogue = Catalogue(sheet.ids, sheet.classes, sheet.splits, sheet.groups, lines=table.index)
    reader = TextReader(kind, reading, catalogue, table[column].tolist(), notes)
    reader.text_column = column
    return reader


def _of_training(reading: Reading, sheet: CsvFile, names: list[str]) -> str | None:
    """None if the table's inputs are its rows."""
    table = sheet.table
    if reading.text:
        tables.require_columns(table, [reading.text])
        if (column := tables.column_name(reading.text)) == sheet.label:
            raise BadInput(f"The column {column!r} cannot hold both the texts and the labels.")
        return column
    if not any(is_prose(name, table[name], alone=len(names) == 1) for name in names):
        return None
    useful = informative(table, names)
    if not (prose := [x for x in useful if is_prose(x, table[x], alone=len(useful) == 1)]):
        return None
    column = max(prose, key=lambda name: name in TEXT_COLUMNS)
    others = [name for name in useful if name != column]
    if column in TEXT_COLUMNS:  # beside which an author or a topic is no rival, but a number is
        others = [x for x in others if x in prose or table[x].str.match(r"\W*\d").mean() > 0.5]
    if not others:
        return column
    rest = [name for name in useful if name not in prose]
    rows = f" To classify the rows by {tables.some(rest, 3)}, pass --ignore {','.join(prose)}."
    raise BadInput(
        f"{reading.path} has texts in {tables.some(prose)}, such as {table[column].iloc[0][:60]!r}"
        f"{', beside other columns' * bool(rest)}. To classify the texts of one column, name it, "
        f"as in --text {column}.{rows * bool(rest)}"
    )


def _like_training(reading: Reading, sheet: CsvFile, names: list[str]) -> str:
    table = sheet.table
    if (column := tables.column_name(reading.text or "text")) in table:
        return column
    found = [name for name in names if is_prose(name, table[name])]
    worded = [name for name in names if table[name].str.match(r"\W*\d").mean() < 0.5]
    named = [name for name in worded if name in TEXT_COLUMNS or len(names) == 1]
    if len(found := found or named) != 1:
        raise BadInput(
            f"{reading.path} has no column {column!r}, and {'several' if found else 'no others'} "
            f"with texts among {tables.some(list(table.columns))}. Give its texts that name."
        )
    return found[0]
