"""Hashes of what each file of a report is made from, so that unchanged files are kept."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

from uqbench.store.files import digest, file_digest

_FOLDERS = ("report", "runs", "questions", "drawing", "statistics", "store")


@cache
def of_code() -> str:
    package = Path(__file__).parents[1]
    paths = [path for folder in _FOLDERS for path in sorted((package / folder).rglob("*.*"))]
    files = [path for path in paths if path.suffix != ".pyc"]
    return digest([file_digest(path) for path in files], version("matplotlib"), version("seaborn"))


def of_table(table: pd.DataFrame, columns: list[str]) -> str:
    """The same for the same rows, however their text is stored."""
    total = hashlib.sha256()
    for name in columns if len(table) else ():
        column = table[name]
        if pd.api.types.is_numeric_dtype(column.dtype):
            total.update(column.dtype.name.encode())
            total.update(np.ascontiguousarray(column).data)
        else:
            codes, distinct = pd.factorize(column)
            total.update(codes.astype(np.min_scalar_type(-len(distinct) - 1)).data)
            total.update(repr(distinct.tolist()).encode())
    return total.hexdigest()
