"""Text cells as numbers, however a spreadsheet spells them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from uqbench.messages.errors import BadInput

_BOOLEANS = {"true": 1.0, "false": 0.0}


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


def is_plainly_numeric(cells: pd.Series) -> bool:
    """A quick test for the usual case: some numbers, in a program's spelling, and empty cells."""
    values = _plain(cells)
    return values is not None and not np.isnan(values).all()


def are_numbers(cells: pd.Series) -> pd.Series:
    """Which cells are, with either decimal mark, or say True or False."""
    spelt = "|".join([*map(_number_pattern, ".,"), "(?i:true|false|[+-]?inf(?:inity)?)"])
    return cells.str.fullmatch(f"(?:{spelt})")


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


def _plain(cells: pd.Series) -> np.ndarray | None:
    text = pa.array(cells)
    if pc.any(empty := pc.equal(text, "")).as_py():
        text = pc.if_else(empty, None, text)
    try:
        return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _parse(cells: pd.Series, mark: str) -> np.ndarray:
    if mark == "." and (values := _plain(cells)) is not None:
        return values
    cells = cells.where(cells.str.fullmatch(_number_pattern(mark)))
    digits = cells.str.replace("−", "-").str.replace(rf"[^0-9eE+\-{mark}]", "", regex=True)
    values = pa.array(digits.str.replace(",", ".")).cast(pa.float64()).fill_null(np.nan).to_numpy()
    return np.where(cells.str.endswith("%", na=False), values / 100, values)
