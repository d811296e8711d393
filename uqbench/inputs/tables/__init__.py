"""The one reader of tables. Whatever the format, every cell is the text that a CSV would hold."""

from uqbench.inputs.tables.cells import NESTED, column_name, filled, require_columns, some
from uqbench.inputs.tables.formats import SUFFIXES, from_frame, is_table, read_table, stem
from uqbench.inputs.tables.numeric import (
    are_numbers,
    is_plainly_numeric,
    not_a_number,
    numbers,
    numbers_or_nan,
)

__all__ = [
    "NESTED", "SUFFIXES", "are_numbers", "column_name", "filled", "from_frame",
    "is_plainly_numeric", "is_table", "not_a_number", "numbers", "numbers_or_nan", "read_table",
    "require_columns", "some", "stem",
]  # fmt: skip
