"""The one reader of tables. Whatever the format, every cell is the text that a CSV would hold."""

from uqbench.inputs.tables.cells import column_name, filled, require_columns, some
from uqbench.inputs.tables.formats import SUFFIXES, from_frame, is_table, read_table, stem
from uqbench.inputs.tables.numeric import is_boolean, not_a_number, numbers, numbers_or_nan

__all__ = [
    "SUFFIXES", "column_name", "filled", "from_frame", "is_boolean", "is_table", "not_a_number",
    "numbers", "numbers_or_nan", "read_table", "require_columns", "some", "stem",
]  # fmt: skip
