"""Columns that only count or identify a table's rows.

In a table sorted by class they give the class away, and later rows would all look novel.
"""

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
_ENDS_IN_ID = (
    "(un|pre)?pa|ac|(in)?val|gr|flu|liqu|sol|hum|lip|b|vo|rap|hybr|m|la|a|(centr|andr|thyr|ster)o"
)
_IDENTIFIER = re.compile(rf"id_.+|(?!(.*_)?({_ENDS_IN_ID})id$).*id|(.+[_.\-])?(ids|key|serial)")
_MAYBE_IDENTIFIER = re.compile(r".*(_no\.?|_nr|_num|number|_code|_ref|#)")
_MOMENT = re.compile(r"(.+_)?(time|timestamp|datetime|date)|.+_at")
_FIRST_DATE = 30_000  # 1982 in a spreadsheet. Seconds since 1970, and 20240131, are larger still.
_MOST_CATEGORIES = 20  # values, up to which a column such as `shop_id` is a feature
_VERY_LONG = 100  # values, from which a measurement is unlikely to be in order and even


def _whole_numbers(cells: pd.Series) -> np.ndarray | None:
    if not re.fullmatch(_WHOLE, cells.iloc[0]) or not cells.str.fullmatch(_WHOLE).all():
        return None
    return cells.str.replace(r"[.,]0+", "", regex=True).astype(np.int64).to_numpy()


def is_saved_index(name: str, cells: pd.Series) -> bool:
    """By its name, which still tells once the rows are sampled, shuffled or joined."""
    if _NAMELESS.fullmatch(name):
        return _whole_numbers(cells[cells != ""]) is not None
    return bool(_INDEX.fullmatch(name)) and cells.is_unique and _whole_numbers(cells) is not None


def is_named_as_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(name))


def counts_rows(cells: pd.Series, sections: pd.DataFrame) -> bool:
    """By its values. The count may start again where one of the `sections` columns changes."""
    if len(cells) < FEWEST_ROWS or (values := _whole_numbers(cells)) is None:
        return False
    steps = np.diff(values)
    restarts = _changes(sections) & (values[1:] == values[0])
    counted = ((steps == 1) | restarts).all() and len(values) >= FEWEST_ROWS * (1 + restarts.sum())
    if counted and values[0] <= 1:
        return True
    if len(values) < _LONG or not cells.is_unique:
        return False
    shuffled = np.ptp(values) == len(values) - 1
    return bool(shuffled or ((steps > 0).all() and (steps == 1).mean() >= 0.5))


def identifies(name: str, cells: pd.Series, sections: pd.DataFrame) -> bool:
    """By its name and its many values, or by rising as evenly as numbers that are handed out."""
    named = any(each.fullmatch(name) for each in (_IDENTIFIER, _MAYBE_IDENTIFIER, _MOMENT))
    if not (named or re.fullmatch(_WHOLE, cells.iloc[0])):
        return False
    distinct = cells.nunique()
    if distinct <= _MOST_CATEGORIES and not (cells.is_unique and len(cells) >= FEWEST_ROWS):
        return False
    values = pd.to_numeric(cells.str.replace(",", "."), "coerce").to_numpy(float, na_value=np.nan)
    whole = bool((np.nan_to_num(values) % 1 == 0).all())  # as is a code such as 7590-VHVEG
    if whole and _IDENTIFIER.fullmatch(name):
        return True
    known = ~np.isnan(values)
    if not known.any():
        return bool(_MOMENT.fullmatch(name))
    values, sections = values[known], sections[known]
    steps = np.diff(values)
    within = steps[~_changes(sections)]
    runs = [steps, *[within] * (2 * len(within) > len(steps))]
    in_order = len(values) >= _LONG and any((x >= 0).all() or (x <= 0).all() for x in runs)
    if _MOMENT.fullmatch(name):
        return bool(in_order or (values.min() > _FIRST_DATE and not name.endswith("time")))
    if whole and _MAYBE_IDENTIFIER.fullmatch(name):
        return in_order or (cells.is_unique and len(values) >= _VERY_LONG)
    uneven = np.abs(np.sort(values) - np.linspace(values.min(), values.max(), len(values))).max()
    many = distinct >= max(_VERY_LONG, len(values) / 4)
    return bool(whole and in_order and many and uneven < 0.1 * np.ptp(values))


def _changes(sections: pd.DataFrame) -> np.ndarray:
    """From each row to the next."""
    return (sections != sections.shift()).to_numpy(bool, na_value=True).any(axis=1)[1:]
