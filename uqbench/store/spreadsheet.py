"""Keeps text from becoming a formula when a spreadsheet opens a CSV that uqbench wrote."""

import re

# Text that already has apostrophes before such a start gets one more, so nothing is lost.
_NEEDS_MARK = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@＝＋－＠])")


def as_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would evaluate, such as `=1+1`."""
    return f"'{text}" if _NEEDS_MARK.match(text) else text


def from_text(cell: str) -> str:
    """The exact inverse of `as_text`."""
    return cell[1:] if cell.startswith("'") and _NEEDS_MARK.match(cell, 1) else cell
