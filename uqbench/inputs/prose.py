"""Telling a table's texts from its categories, and from columns that only name the rows."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from uqbench.inputs.counters import counts_rows, identifies, is_saved_index

TEXT_COLUMNS = (
    "text", "texts", "sentence", "message", "query", "utterance", "question", "review", "tweet",
    "document", "content", "body", "prompt",
)  # fmt: skip
_SAMPLED, _READ = 300, 200  # cells, and characters of each
_FEWEST_WORDS, _FEWEST_DISTINCT, _MOST_CATEGORIES = 2.5, 0.3, 20
# Thai, Japanese and Chinese have no spaces, and about two characters to a word.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]{1,2}|(?<!\S)\S*?[^\W\d_]\S*")


def is_prose(name: str, cells: pd.Series, alone: bool = False) -> bool:
    """Short texts count if the column's name says so, or if it is `alone`."""
    cells = cells[cells != ""]
    sample = cells.iloc[np.random.RandomState(0).permutation(len(cells))[:_SAMPLED]].tolist()
    words = np.array([len(_WORD.findall(cell[:_READ])) for cell in sample])
    if not sample or (words > 0).mean() < 0.5:
        return False
    long, distinct = words.mean() >= _FEWEST_WORDS, len({*sample})
    varied = distinct > max(1, _FEWEST_DISTINCT * len(sample))
    many = distinct > _MOST_CATEGORIES
    if name in TEXT_COLUMNS:
        return bool(varied or (long and (many or alone)))
    if alone:
        return bool(long or (varied and many))
    return bool(long and varied and (many or distinct > 0.9 * len(sample)))


def informative(table: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Those that are not constant, and neither count nor identify the rows."""

    def names_rows(name: str, cells: pd.Series) -> bool:
        none = table[[]]
        return (
            is_saved_index(name, cells) or counts_rows(cells, none) or identifies(name, cells, none)
        )

    return [
        name
        for name in names
        if is_prose(name, cells := table[name])
        or (cells.nunique() > 1 and not names_rows(name, cells))
    ]
