"""Reading a table in whichever format its name says."""

import gzip
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from uqbench.inputs.tables import grid, limits
from uqbench.inputs.tables.cells import column_name, require_columns
from uqbench.inputs.tables.delimited import read_delimited
from uqbench.inputs.tables.json_lines import read_json_lines
from uqbench.inputs.tables.typed import frame_as_text, read_parquet
from uqbench.inputs.tables.workbooks import read_workbook
from uqbench.messages.errors import BadInput
from uqbench.store.spreadsheet import from_text

_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".csv.gz", ".tsv.gz"), read_delimited),
    **dict.fromkeys((".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz"), read_json_lines),
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls"), read_workbook),
}
SUFFIXES = tuple(_READERS)
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")


def _suffix(path: Path) -> str:
    return next((each for each in SUFFIXES if path.name.lower().endswith(each)), "")


def is_table(path: Path) -> bool:
    return bool(_suffix(path))


def stem(path: Path) -> str:
    """Like `Path.stem`, but that of `x.csv.gz` is `x`."""
    return path.name[: -len(suffix)] if (suffix := _suffix(path)) else path.stem


def read_table(
    path: Path, required: Sequence[str] = (), optional: Sequence[str] = ()
) -> pd.DataFrame:
    """Cells are stripped text, "" if empty, and the index holds line numbers.

    The `required` and `optional` names tell the header from titles above it. Other columns are
    kept too, except an unnamed first one, where pandas and R put row numbers. A file of any other
    suffix is read as a CSV.
    """
    expected = {column_name(name) for name in (*required, *optional)}
    try:
        limits.require_size(path, path.stat().st_size)
        table = _READERS.get(_suffix(path), read_delimited)(path, expected)
    except UnicodeError as error:
        remedy = "UTF-8" if "json" in _suffix(path) else '"CSV UTF-8"'
        raise BadInput(f"{path} is not UTF-8 text. Save it as {remedy}.") from error
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise BadInput(f"{path} cannot be unpacked: {error}.") from error
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from error
    table = _finished(_without_empty_rows(path, table), str(path), required)
    _refuse_summary_row(table)
    return table


def from_frame(frame: pd.DataFrame, title: str, required: Sequence[str] = ()) -> pd.DataFrame:
    """As `read_table`, but every row stays. Lines count from 1, and a named index is a column."""
    return _finished(frame_as_text(frame, title), title, required)


def _finished(table: pd.DataFrame, title: str, required: Sequence[str]) -> pd.DataFrame:
    table = table.drop(columns="", errors="ignore").rename_axis("line")
    if table.columns.empty:
        raise BadInput(f"{title} has no column with a name.")
    for name in [name for name, cells in table.items() if cells.str.startswith("'").any()]:
        table[name] = table[name].map(from_text).astype(table[name].dtype)
    table.attrs["path"] = title
    require_columns(table, required)
    return table


def _without_empty_rows(path: Path, table: pd.DataFrame) -> pd.DataFrame:
    """In a single column, an empty cell is a value."""
    empty = np.full(len(table), table.shape[1] > 1)
    for _, cells in table.items():
        if not (empty := empty & (cells == "").to_numpy(bool)).any():
            return table
    if empty.all():
        raise BadInput(f"{path} has a header but no rows.")
    return table[~empty]


def _refuse_summary_row(table: pd.DataFrame) -> None:
    first = table.iloc[:, 0]
    cell = first.iloc[-1]
    if len(table) < 2 or cell.lower().rstrip(":") not in _SUMMARIES or (first == cell).sum() > 1:
        return
    # A text may say "total" too.
    has_words = table.iloc[-1, 1:].astype(str).str.fullmatch(r"[^\W\d].*").any()
    if not (has_words or grid.are_sentences(first.iloc[:-1].head(grid.SAMPLE_ROWS))):
        raise BadInput(
            f"{table.attrs['path']}, line {table.index[-1]}: {cell!r} looks like a summary of the "
            "rows above it. Delete that row, or move it up if it is data."
        )
