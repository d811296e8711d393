"""Rows of cells as people lay them out, with titles above the header and empty rows between."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import pandas as pd

from uqbench.inputs.tables import limits
from uqbench.inputs.tables.cells import TEXT, column_name, column_names, some
from uqbench.messages.errors import BadInput

SAMPLE_ROWS = 200
_MOST_WIDE_TITLES = 2
_SENTENCE = 2.5  # words, on average
_OF_TEXTS = re.compile(
    r"(\w+_){0,2}(text|message|sentence|query|question|utterance|comment|review|description|body"
    r"|content|feedback|title|name|request|input|prompt|response|answer|note|summary|subject)s?"
)


class Header(NamedTuple):
    cells: list[str]
    matches: int
    """How many of the expected names it has."""
    below: list[list[str]]


def trimmed(cells: Iterable[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def are_sentences(cells: Iterable[str]) -> bool:
    return fmean([len(cell.split()) for cell in cells if cell] or [0]) >= _SENTENCE


def find_header(sample: Iterable[list[str]], expected: set[str]) -> Header | None:
    if not (rows := [*filter(None, map(trimmed, sample))]):
        return None
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (widths[width], width))
    # Such a name is a value if its column has it again, or if it is alone and far down: a category
    # "image", or a text that says "file".
    seen = Counter(placed for cells in {*map(tuple, rows)} for placed in enumerate(cells))
    above, matches = accumulate((len(cells) >= width for cells in rows), initial=0), []
    for cells, wide in zip(rows, above, strict=False):
        names = [cell for at, cell in enumerate(cells) if not wide or seen[at, cell] == 1]
        count = len(expected.intersection(map(column_name, names)))
        matches.append(count * (count > 1 or wide <= _MOST_WIDE_TITLES))
    # Titles are narrower than the table, and may hold a column's name all the same.
    position = max(range(len(rows)), key=lambda row: (matches[row], len(rows[row]) >= width))
    return Header(rows[position], matches[position], rows[position + 1 :])


def require_names(path: Path, header: Header) -> None:
    """Refuse a header that is the first row of the data."""
    # Beside a text, a label comes again below, and an id is a number.
    like_data = len(header.cells) == 1 or any(
        cell.isdecimal()
        or any(row[at : at + 1] == [cell] for row in header.below if row != header.cells)
        for at, cell in enumerate(header.cells)
    )
    for at, cell in enumerate(() if header.matches else header.cells):
        is_sentence = like_data and (len(cell.split()) > 1 or cell.endswith((".", "?", "!")))
        if re.fullmatch(r"[+-]?\d*[.,]\d+([eE].+)?", cell) or (
            is_sentence
            and not _OF_TEXTS.fullmatch(column_name(cell))
            and are_sentences(row[at] for row in header.below or [header.cells] if row[at:])
        ):
            raise BadInput(
                f"{path} starts with {some([x[:60] for x in header.cells], 3)}. Add a header that "
                f"names the columns{', such as `text`' * is_sentence}."
            )


def collect(path: Path, header: list[str], rows: Iterator[tuple[int, list[str]]]) -> pd.DataFrame:
    """The rows below the header, each of which comes with its line."""
    names = column_names(path, header)
    for _, cells in rows:
        if trimmed(cells) == header:
            break
    parts, count, body = [], 0, _body(header, rows)
    unnamed = [position for position, name in enumerate(names) if position and not name]
    while chunk := dict(islice(body, 1 + limits.CELLS_PER_CHUNK // len(names))):
        limits.require_size(path, cells=(count := count + len(chunk)) * len(names))
        for line, cells in chunk.items():
            cells += [""] * (len(names) - len(cells))
            if extra := [*cells[len(names) :], *filter(None, (cells[at] for at in unnamed))]:
                raise BadInput(
                    f"{path}, line {line}: {extra[-1][:60]!r} is in a column that has no name. "
                    "Name the column, or put quotes around values that hold the separator."
                )
        parts.append(pd.DataFrame.from_dict(chunk, orient="index", dtype=TEXT, columns=names))
    if not parts:
        raise BadInput(f"{path} has a header but no rows.")
    return pd.concat(parts)


def _body(
    header: Sequence[str], rows: Iterator[tuple[int, list[str]]]
) -> Iterator[tuple[int, list[str]]]:
    """Joined files repeat the header. In a single column, that and an empty cell are values."""
    for line, written in rows:
        cells = trimmed(written)
        if len(written) == len(header) == 1 or (cells and cells != header):
            yield line, cells
