"""Errors that are the user's to fix, and so are shown without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class BadInput(ValueError):
    """A flag, suite, file or folder is wrong. Commands print the message and exit with 2."""


class DataUnavailable(BadInput):
    """A data set is neither on disk nor downloadable. The message says how to get it."""


class Unmet(BadInput):
    """A method reached for something that its classifier lacks, and is skipped with this reason."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> BadInput:
    """The error for a misspelt name, with the nearest valid one."""
    names = sorted(valid)
    message = f"Unknown {kind} {name!r}."
    if nearest := get_close_matches(name.lower(), names, n=1, cutoff=0.5):
        message += f" Did you mean {nearest[0]!r}?"
    elif not names:
        message += " There are none."
    elif len(names) <= 40:
        message += f" Choose from: {', '.join(names)}."
    return BadInput(message)


class CheckFailed(Exception):
    """A conformance check's verdict, as opposed to an error in the method's own code."""
