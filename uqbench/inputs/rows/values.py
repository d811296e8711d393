"""From a table's cells to stored rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from uqbench.inputs import tables
from uqbench.inputs.rows.encoding import Encoding, category_of, code_of


class Values(NamedTuple):
    stored: np.ndarray
    failures: dict[int, str]
    """Why a row cannot be read, by its position."""


def values_of(table: pd.DataFrame, names: Sequence[str], encoding: Encoding | None) -> Values:
    """Without an encoding, every cell needs a number."""
    numeric = encoding.numeric if encoding else range(len(names))
    stored = tables.numbers_or_nan(table, [names[at] for at in numeric], np.float32, booleans=True)
    wrong = ~np.isfinite(stored)
    for at in np.flatnonzero(wrong.any(axis=0)).tolist() if encoding else ():
        assert encoding is not None
        rows = np.flatnonzero(wrong[:, at])
        wrong[rows, at] = ~table[names[numeric[at]]].iloc[rows].str.lower().isin(encoding.missing)
        stored[rows, at] = np.nan
    failures = {
        row: tables.not_a_number(table, row, names[numeric[int(wrong[row].argmax())]])
        for row in np.flatnonzero(wrong.any(axis=1)).tolist()
    }
    if encoding and encoding.categorical:
        numbers, stored = stored, np.empty((len(table), len(names)), np.float32)
        stored[:, numeric] = numbers
        for at in encoding.categorical:
            which, cells = pd.factorize(table[names[at]])
            stored[:, at] = np.array([code_of(category_of(cell)) for cell in cells])[which]
    return Values(stored, failures)
