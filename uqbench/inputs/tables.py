"""The one CSV reader: tables as spreadsheets save them, with every cell kept as text."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from uqbench.messages.errors import BadInput
from uqbench.store.spreadsheet import from_text

MAX_BYTES = 4 * 2**30
SUFFIXES = (".csv", ".tsv")

_SEPARATORS = "\t;,|"  # The first wins a tie: commas also occur inside numbers.
_SAMPLE_LINES = 200
_CELLS_PER_CHUNK = 1_000_000
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
_BOOLEANS = {"true": 1.0, "false": 0.0}
_TEXT = pd.StringDtype("pyarrow")


def column_name(text: str) -> str:
    """A header cell as `read_table` names it: " Is OoD " becomes "is_ood"."""
    return "_".join(unicodedata.normalize("NFKC", from_text(text.strip())).casefold().split())


def read_table(
    path: Path, required: Sequence[str] = (), optional: Sequence[str] = ()
) -> pd.DataFrame:
    """Read a UTF-8 CSV. Cells are stripped text, "" if empty, and the index holds line numbers.

    The `required` and `optional` names tell the header from titles above it. Other columns are
    kept too, except an unnamed first one, where pandas and R put row numbers.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise BadInput(f"{path} is larger than the limit of {MAX_BYTES // 2**30} GB for a CSV.")
        with path.open(encoding="utf-8-sig", newline="") as file:
            sample = list(islice((line for line in file if line.strip()), _SAMPLE_LINES))
            if any("\0" in line for line in sample):
                raise UnicodeError
            expected = {column_name(name) for name in (*required, *optional)}
            separator, header = _find_header(path, sample, expected)
            file.seek(0)
            table = _collect(path, header, _rows(path, file, separator))
    except UnicodeError as error:
        raise BadInput(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    except csv.Error as error:
        raise BadInput(f"{path} is not a valid CSV: {error}.") from error
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from error
    table.attrs["path"] = str(path)
    require_columns(table, required)
    _refuse_summary_row(table)
    return table


def require_columns(table: pd.DataFrame, names: Sequence[str]) -> None:
    if missing := [name for name in names if column_name(name) not in table.columns]:
        raise BadInput(
            f"{table.attrs['path']} has no column {some(missing)}. "
            f"Its columns are {some(list(table.columns))}."
        )


def _refuse_summary_row(table: pd.DataFrame) -> None:
    first = table.iloc[:, 0]
    cell = first.iloc[-1]
    if len(table) > 1 and cell.lower().rstrip(":") in _SUMMARIES and (first == cell).sum() == 1:
        raise BadInput(
            f"{table.attrs['path']}, line {table.index[-1]}: {cell!r} looks like a summary of the "
            "rows above it. Delete that row, or move it up if it is data."
        )


def filled(table: pd.DataFrame, column: str) -> list[str]:
    """A column of text in which no cell may be empty."""
    empty = table.index[table[column] == ""]
    if len(empty):
        raise BadInput(f"{table.attrs['path']}, line {empty[0]}: the column {column!r} is empty.")
    return table[column].tolist()


def some(names: Sequence[object], limit: int = 8) -> str:
    """The first few names, for a message."""
    shown = ", ".join(map(repr, names[:limit]))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def _find_header(path: Path, sample: list[str], expected: set[str]) -> tuple[str, list[str]]:
    """The separator that gives the most regular table, and the header's cells under it."""
    candidates = []
    for separator in _SEPARATORS:
        rows = [
            _trimmed(cells)
            for cells in csv.reader(sample, delimiter=separator, skipinitialspace=True)
        ]
        if not (rows := [cells for cells in rows if cells]):
            continue
        widths = Counter(map(len, rows))
        width = max(widths, key=lambda width: (widths[width], width))
        matches = [len(expected.intersection(map(column_name, cells))) for cells in rows]
        # Titles are narrower than the table, and may hold a column's name all the same.
        position = max(range(len(rows)), key=lambda row: (matches[row], len(rows[row]) >= width))
        header = rows[position]
        regular = sum(len(cells) == len(header) for cells in rows) if len(header) > 1 else 0
        plain = len(header) == 1 and separator == ","
        candidates.append(((matches[position], regular, plain), separator, header))
    if not candidates:
        raise BadInput(f"{path} is empty.")
    rank, separator, header = max(candidates, key=lambda candidate: candidate[0])
    if not rank[0] and any(re.fullmatch(r"[+-]?\d*[.,]\d+([eE].+)?", cell) for cell in header):
        raise BadInput(
            f"{path} starts with {some(header, 3)}. Add a header that names the columns."
        )
    return separator, header


def _trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _rows(path: Path, lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, each with the line on which it starts."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if cells := _trimmed(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"{path}, line {line}: a quotation mark is misplaced ({error}).") from error


def _collect(path: Path, header: list[str], rows: Iterator[tuple[int, list[str]]]) -> pd.DataFrame:
    names = [column_name(cell) for cell in header]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise BadInput(f"{path} has more than one column named {some(repeated)}.")
    for _, cells in rows:
        if cells == header:
            break
    # Joined files repeat the header.
    body = ((line, cells) for line, cells in rows if cells != header)
    parts = []
    unnamed = [position for position, name in enumerate(names) if position and not name]
    while chunk := dict(islice(body, 1 + _CELLS_PER_CHUNK // len(names))):
        for line, cells in chunk.items():
            cells += [""] * (len(names) - len(cells))
            if extra := [*cells[len(names) :], *filter(None, (cells[at] for at in unnamed))]:
                raise BadInput(
                    f"{path}, line {line}: {extra[-1]!r} is in a column that has no name. "
                    "Name the column, or put quotes around values that hold the separator."
                )
            cells[:] = [from_text(cell) if cell[:1] == "'" else cell for cell in cells]
        # Arrow holds text in a fifth of the memory that Python's strings take.
        parts.append(pd.DataFrame.from_dict(chunk, orient="index", dtype=_TEXT, columns=names))
    if not parts:
        raise BadInput(f"{path} has a header but no rows.")
    return pd.concat(parts).drop(columns="", errors="ignore").rename_axis("line")


def numbers(
    table: pd.DataFrame, columns: Sequence[str], dtype: type[np.floating] = np.float64
) -> np.ndarray:
    """Columns of a `read_table` result as finite numbers (rows, columns), or a `BadInput`."""
    values = numbers_or_nan(table, columns, dtype)
    valid = np.isfinite(values)
    if not valid.all():
        row = int(np.argmin(valid.all(axis=1)))
        problem = not_a_number(table, row, columns[int(np.argmin(valid[row]))])
        raise BadInput(f"{table.attrs['path']}, line {table.index[row]}: {problem}")
    return values


def not_a_number(table: pd.DataFrame, row: int, column: str) -> str:
    if cell := table[column].iloc[row]:
        return f"{cell!r} in the column {column!r} is not a finite number."
    return f"the column {column!r} is empty, but needs a number."


def is_boolean(cells: pd.Series) -> bool:
    """Whether most cells that are not empty say True or False, in any letter case."""
    return 2 * cells.str.lower().isin(list(_BOOLEANS)).sum() > (cells != "").sum()


def numbers_or_nan(
    table: pd.DataFrame,
    columns: Sequence[str],
    dtype: type[np.floating] = np.float64,
    *,
    booleans: bool = False,
) -> np.ndarray:
    """Like `numbers`, but a cell that is no finite number gives NaN or infinity."""
    mark = _decimal_mark(table, columns)
    values = np.empty((len(table), len(columns)), dtype)
    with np.errstate(over="ignore"):
        for position, column in enumerate(columns):
            values[:, position] = _parse(table[column], mark)
            if booleans and (others := np.isnan(values[:, position])).any():
                truths = table[column][others].str.lower().map(_BOOLEANS)
                values[others, position] = truths.to_numpy(float, na_value=np.nan)
    return values


def _number_pattern(mark: str) -> str:
    spaces = " \u00a0\u202f"
    thousands = ("," if mark == "." else ".") + "'’" + spaces
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)"
    return rf"[+\-−]?{digits}(?:[eE][+\-−]?\d+)?(?:[{spaces}]?%)?"


def _decimal_mark(table: pd.DataFrame, columns: Sequence[str]) -> str:
    """Point or comma, for all the columns alike: one cell such as 0,5 settles every 1,234."""
    with_comma = [name for name in columns if table[name].str.contains(",", regex=False).any()]
    if not with_comma:
        return "."
    evidence: dict[str, str] = {}
    for name in columns:
        cells = table[name]
        point, comma = (cells.str.fullmatch(_number_pattern(mark)) for mark in ".,")
        both = point & comma & cells.str.contains(",", regex=False)
        for kind, found in ((".", point & ~comma), (",", comma & ~point), ("either", both)):
            if kind not in evidence and found.any():
                line = found.idxmax()
                evidence[kind] = f"{cells[line]!r} (line {line}, column {name!r})"
    if "." in evidence and "," in evidence:
        raise BadInput(
            f"{table.attrs['path']} mixes decimal marks: {evidence['.']} and {evidence[',']}. "
            "Use one of them throughout."
        )
    if list(evidence) == ["either"]:
        raise BadInput(
            f"{table.attrs['path']}: the comma in {evidence['either']} may mark decimals or "
            "thousands. Write numbers with a decimal point and no thousands separator."
        )
    return "," if "," in evidence else "."


def _parse(cells: pd.Series, mark: str) -> np.ndarray:
    if mark == ".":
        try:
            return pa.array(cells).cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            pass
    cells = cells.where(cells.str.fullmatch(_number_pattern(mark)))
    digits = cells.str.replace("−", "-").str.replace(rf"[^0-9eE+\-{mark}]", "", regex=True)
    values = pa.array(digits.str.replace(",", ".")).cast(pa.float64()).fill_null(np.nan).to_numpy()
    return np.where(cells.str.endswith("%", na=False), values / 100, values)
