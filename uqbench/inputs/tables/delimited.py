"""CSV and TSV files, as spreadsheets save them."""

import csv
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from uqbench.inputs.tables import grid, limits
from uqbench.messages.errors import BadInput

_SEPARATORS = "\t;,|"  # The first wins a tie: commas also occur inside numbers.


def read_delimited(path: Path, expected: set[str]) -> pd.DataFrame:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE))
    sample = list(islice(filter(str.strip, limits.lines_of(path)), grid.SAMPLE_ROWS))
    if any("\0" in line for line in sample):
        raise UnicodeError
    try:
        separator, header = _layout(path, sample, expected)
    except csv.Error as error:
        raise BadInput(f"{path} is not a valid CSV: {error}.") from error
    grid.require_names(path, header)
    return grid.collect(path, header.cells, _rows(path, limits.lines_of(path), separator))


def _layout(path: Path, sample: list[str], expected: set[str]) -> tuple[str, grid.Header]:
    """The separator that gives the most regular table, and the header under it."""
    candidates = []
    for separator in _SEPARATORS:
        rows = csv.reader(sample, delimiter=separator, skipinitialspace=True)
        if header := grid.find_header(rows, expected):
            width = len(header.cells)
            regular = 1 + sum(len(cells) == width for cells in header.below) if width > 1 else 0
            plain = width == 1 and separator == ("\t" if ".tsv" in path.name.lower() else ",")
            candidates.append(((header.matches, regular, plain), separator, header))
    if not candidates:
        raise BadInput(f"{path} is empty.")
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _rows(path: Path, lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each with the line on which it starts."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"{path}, line {line}: a quotation mark is misplaced ({error}).") from error
