"""Whether a column holds numbers, categories, or nothing that a network can learn from."""

import re
from enum import Enum

import pandas as pd

from uqbench.inputs import tables
from uqbench.inputs.counters import is_named_as_identifier
from uqbench.inputs.rows.encoding import FEW_CATEGORIES, MISSING
from uqbench.messages.errors import BadInput

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = (
    r"\d{4}[-/]\d\d?|\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?|\d\d?\.\d\d?\.\d{4}"
    rf"|\d\d?\.?[- ]{_MONTH}[- ]\d\d(?:\d\d)?|{_MONTH} \d\d?,? \d{{4}}"
)
_TIME = r"\d\d?:\d\d.*"
_MOMENT = rf"(?:[A-Z][a-z]+,? )?(?:{_DAY})(?:,?[T ]{_TIME})?|{_TIME}"
_JSON_DATE = r"[1-3]\d{9}000|[1-9]\d{6}00000"  # as pandas writes one, in milliseconds since 1970
_QUANTITY = r"[^\pL\d]{0,3}\d[\d.,' ]*\D{0,12}"
_NESTED = r"\[.*\]|\{.*\}"
_FEW_LEVELS, _FEWEST_OF_A_LEVEL = 12, 5
_MOST_UNITS, _MANY_SHAPES = 3, 10
_FEWEST_NAMES, _MOST_VALUES = 5, 10_000


class Holds(Enum):
    """With why such a column is ignored."""

    NUMBERS, CATEGORIES = "numbers", "categories"
    NOTHING = "for being empty"
    DATES = "for holding dates or times"
    COUNT = "for counting the rows"
    IDENTIFIERS = "for identifying the rows"
    TEXT = "for holding text"


def type_of(table: pd.DataFrame, name: str) -> Holds:
    """A column of numbers with a few slips holds numbers, so that those rows are refused."""
    cells = table[name]
    if tables.is_plainly_numeric(cells):
        is_date = re.fullmatch(_JSON_DATE, next(filter(None, cells)))
        dates = is_date and cells[cells != ""].str.fullmatch(_JSON_DATE).all()
        return Holds.DATES if dates else Holds.NUMBERS
    counts = cells.value_counts(sort=False)
    counts = counts[~counts.index.str.lower().isin(MISSING)]
    if counts.empty:
        return Holds.NOTHING
    is_number = tables.are_numbers(counts.index.to_series()).to_numpy(bool)
    words, rows = counts[~is_number], counts.sum()

    def mostly(pattern: str) -> bool:
        return 2 * words[words.index.str.fullmatch(pattern)].sum() > rows

    def refuse(what: str, remedy: str) -> BadInput:
        line = (cells == words.index[0]).idxmax()
        return BadInput(
            f"{table.attrs['path']}, line {line}: {cells[line][:60]!r} in the column {name!r} is "
            f"{what}. {remedy}, or leave the column out with --ignore {name}."
        )

    if words.empty:
        return Holds.NUMBERS
    if mostly(_MOMENT):
        return Holds.DATES
    if len(counts) > FEW_CATEGORIES and is_named_as_identifier(name):
        return Holds.IDENTIFIERS
    if words.index.isin([tables.NESTED]).any() or (len(words) > _FEW_LEVELS and mostly(_NESTED)):
        raise refuse("a list or an object", "Give each of its values a column")
    shapes = words.index.str.replace(r"[\d.,' +\-]", "", regex=True).nunique()
    few = len(counts) <= _FEW_LEVELS and 2 * len(counts) <= rows
    if is_number.any():
        with_unit = words.index.str.fullmatch(r"[$€£].*\d|[\d.,]+ \D+").any()
        are_levels = few and words.min() >= _FEWEST_OF_A_LEVEL and not with_unit  # 1, 2, 3 and 4+
        are_codes = shapes > _MANY_SHAPES and 10 * words.sum() > rows
        if not (are_levels or are_codes) and (is_number.sum() >= len(words) or with_unit):
            return Holds.NUMBERS
    if mostly(_QUANTITY) and shapes <= _MOST_UNITS and not few:
        raise refuse("not a number", "Make them plain numbers")
    many = len(counts) > min(_MOST_VALUES, max(FEW_CATEGORIES, rows / 2))
    return Holds.IDENTIFIERS if many or len(counts) == rows >= _FEWEST_NAMES else Holds.CATEGORIES
