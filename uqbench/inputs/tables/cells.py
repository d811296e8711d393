"""A table of text cells: its columns' names, and the text that stands for a value."""

import datetime
import math
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from uqbench.messages.errors import BadInput
from uqbench.store.spreadsheet import from_text

TEXT = pd.StringDtype("pyarrow")  # which takes a fifth of the memory of Python's strings
NESTED = "[…]"
"""Stands for a list, an object or binary data."""
LARGEST_WHOLE = 2**53


def column_name(text: str) -> str:
    """A header cell as `read_table` names it: " Is OoD " becomes "is_ood"."""
    return "_".join(unicodedata.normalize("NFKC", from_text(text.strip())).casefold().split())


def column_names(where: object, header: Sequence[str]) -> list[str]:
    names = [column_name(cell) for cell in header]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise BadInput(f"{where} has more than one column named {some(repeated)}.")
    return names


def cell_of(value: object) -> str:
    """`1.0` is `1`, since a spreadsheet has only floats, and one gap makes floats of a column."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float | np.floating):
        if math.isnan(number := float(value)):
            return ""
        return str(int(number) if number.is_integer() and abs(number) < LARGEST_WHOLE else value)
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, Sequence | Mapping | set | np.ndarray):
        return NESTED
    text = str(value)
    return text.removesuffix(" 00:00:00") if isinstance(value, datetime.datetime) else text


def require_columns(table: pd.DataFrame, names: Sequence[str]) -> None:
    if missing := [name for name in names if column_name(name) not in table.columns]:
        raise BadInput(
            f"{table.attrs['path']} has no column {some(missing)}. "
            f"Its columns are {some(list(table.columns))}."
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
