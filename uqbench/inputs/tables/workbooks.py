"""Excel workbooks."""

import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from uqbench.inputs.tables import grid, limits
from uqbench.inputs.tables.cells import cell_of, some
from uqbench.messages.errors import BadInput

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

MAX_CELLS = 50_000_000
"""From a sheet's first cell to its last, all of which calamine holds in memory."""
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?r="([A-Z]+)(\d+)"[^>/]*>')


def read_workbook(path: Path, expected: set[str]) -> pd.DataFrame:
    """Its one visible sheet, or else the only one with any of the expected columns."""
    # Only now, so that a machine which cannot install it still runs all else.
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        if zipfile.is_zipfile(path):
            _require_small(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            shown = [x.name for x in book.sheets_metadata if x.visible == SheetVisibleEnum.Visible]
            sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in shown}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise BadInput(f"{path} is not an Excel workbook that can be read: {error}.") from error
    samples = {
        name: islice((cells for _, cells in _rows(sheet) if any(cells)), grid.SAMPLE_ROWS)
        for name, sheet in sheets.items()
    }
    headers = {name: x for name in sheets if (x := grid.find_header(samples[name], expected))}
    if not headers:
        raise BadInput(f"{path} is empty.")
    name, *others = [name for name in headers if headers[name].matches] or headers
    if others:
        raise BadInput(
            f"{path} has the sheets {some([name, *others])}. Save the one that you mean as a file "
            "of its own, or hide the others."
        )
    grid.require_names(path, headers[name])
    return grid.collect(path, headers[name].cells, _rows(sheets[name]))


def _rows(sheet: "CalamineSheet") -> Iterator[tuple[int, list[str]]]:
    for line, values in enumerate(sheet.iter_rows() if sheet.start else (), 1):
        yield line, [*map(cell_of, values)]


def _require_small(path: Path) -> None:
    with zipfile.ZipFile(path) as book:
        limits.require_size(path, sum(member.file_size for member in book.infolist()))
        for name in (name for name in book.namelist() if name.endswith(".xml")):
            columns, height, block = {b""}, 0, b""
            with book.open(name) as member:
                while more := member.read(limits.BLOCK):
                    found = _FILLED_CELL.findall(block := block[-200:] + more)
                    columns |= {column for column, _ in found}
                    height = max(height, int(found[-1][1]) if found else 0)
            last = max(columns, key=lambda letters: (len(letters), letters))
            width = sum(26**at * (letter - ord("@")) for at, letter in enumerate(last[::-1]))
            if width * height > MAX_CELLS:
                raise BadInput(
                    f"A sheet of {path} reaches to {last.decode()}{height}, which is more than the "
                    f"limit of {MAX_CELLS:,} cells. Delete any stray cells, or save it as a CSV."
                )
