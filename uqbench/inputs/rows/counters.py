"""Columns that only count a table's rows. In a table sorted by class, they give the class away."""

import re

import numpy as np
import pandas as pd

FEWEST_ROWS = 8
"""In a shorter table, a measurement may count by chance."""
_LONG = 30  # rows, from which a count may start anywhere, skip rows or be shuffled
_WHOLE = r"[0-9]{1,15}(?:[.,]0+)?"
# What pandas and R's readr call a column without a name, as `column_name` spells it.
_NAMELESS = re.compile(r"unnamed:_\d+(\.\d+)*|\.\.\.\d+|__index_level_\d+__")
_INDEX = re.compile(r"index|idx|level_0|row(_?(id|no|num|number))?")


def _whole_numbers(cells: pd.Series) -> np.ndarray | None:
    if not re.fullmatch(_WHOLE, cells.iloc[0]) or not cells.str.fullmatch(_WHOLE).all():
        return None
    return cells.str.replace(r"[.,]0+", "", regex=True).astype(np.int64).to_numpy()


def is_saved_index(name: str, cells: pd.Series) -> bool:
    """By its name, which still tells once the rows are sampled, shuffled or joined."""
    if _NAMELESS.fullmatch(name):
        return _whole_numbers(cells[cells != ""]) is not None
    return bool(_INDEX.fullmatch(name)) and cells.is_unique and _whole_numbers(cells) is not None


def counts_rows(cells: pd.Series, sections: pd.DataFrame) -> bool:
    """By its values. The count may start again where one of the `sections` columns changes."""
    if len(cells) < FEWEST_ROWS or (values := _whole_numbers(cells)) is None:
        return False
    steps = np.diff(values)
    changes = (sections != sections.shift()).to_numpy(bool, na_value=True).any(axis=1)[1:]
    restarts = changes & (values[1:] == values[0])
    counted = ((steps == 1) | restarts).all() and len(values) >= FEWEST_ROWS * (1 + restarts.sum())
    if counted and values[0] <= 1:
        return True
    if len(values) < _LONG or not cells.is_unique:
        return False
    shuffled = np.ptp(values) == len(values) - 1
    return bool(shuffled or ((steps > 0).all() and (steps == 1).mean() >= 0.5))
