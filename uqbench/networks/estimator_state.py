"""A hash of what an estimator has learnt, which holds in any process that loads the estimator."""

import hashlib
import inspect
from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np
import pandas as pd

# These change with use, or say only how it runs. A search tree counts its queries.
_PASSING = {"n_jobs", "verbose", "memory", "_sklearn_version", "_stop_words_id", "_tree"}


def estimator_digest(estimator: Any) -> str:
    found = hashlib.sha256()
    for part in _parts(estimator, ()):
        found.update(part + b"\0")
    return found.hexdigest()


def _parts(value: Any, within: tuple[int, ...]) -> Iterator[bytes]:
    """`within` are the objects that hold it, of which it may be one."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float | slice | range | np.dtype):
        yield repr(value).encode("utf-8", "backslashreplace")
    elif isinstance(value, bytes | bytearray):
        yield bytes(value)
    elif isinstance(value, np.ndarray) and not (value.dtype.hasobject or value.dtype.names):
        yield str(value.shape).encode() + np.asarray(value).tobytes()
    elif inspect.isroutine(value) or isinstance(value, type | np.ufunc):
        yield getattr(value, "__name__", "").encode()
    elif id(value) not in within:
        for each in _members(value):
            yield from _parts(each, (*within, id(value)))


def _members(value: Any) -> list[Any]:
    if isinstance(value, pd.DataFrame | pd.Series | pd.Index) or hasattr(value, "detach"):
        return [value.detach().cpu().double().numpy() if hasattr(value, "detach") else value.values]
    if isinstance(value, np.ndarray):  # between the fields of a record lie bytes of any value
        return [value[name] for name in value.dtype.names or ()] or value.ravel().tolist()
    if isinstance(value, Mapping):
        return [x for key in sorted(value, key=str) for x in (key, value[key])]
    if isinstance(value, Set):
        return sorted(value, key=str)
    if isinstance(value, list | tuple):
        return list(value)
    if hasattr(value, "tocoo"):
        rows = value.tocsr(copy=True)
        rows.sum_duplicates()
        return [rows.data, rows.indices.astype(np.int64), rows.indptr.astype(np.int64)]
    if isinstance(value, np.random.RandomState | np.random.Generator) or inspect.ismodule(value):
        return []
    try:
        state = value.__getstate__()
    except TypeError:  # a lock, a session or the like
        state = None
    if isinstance(state, dict):
        state = {name: each for name, each in state.items() if name not in _PASSING}
    return [type(value).__name__, state]
