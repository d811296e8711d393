"""Features in an npz archive."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from uqbench.inputs.archives import ArchiveReader
from uqbench.inputs.decoded import Loaded
from uqbench.inputs.tables import some
from uqbench.messages.errors import BadInput
from uqbench.store.mapped import by_chunks, finite_rows, stacked

NOT_FINITE = "a feature is NaN or infinite"


def as_float32(array: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return array if array.dtype == np.float32 else by_chunks(lambda x: x.astype("f4"), array)


def require_no_categories(kind: Any, where: object) -> None:
    if (encoding := getattr(kind, "encoding", None)) and encoding.categorical:
        names = some([encoding.columns[at].name for at in encoding.categorical])
        raise BadInput(
            f"{where} holds only numbers, but the model takes the categories of {names}."
        )


class RowArrays(ArchiveReader):
    noun = "rows"

    @property
    def width(self) -> int:  # type: ignore[override]
        return self.shape[0]

    def native_shape(self) -> tuple[int, ...]:
        return self.shape

    def stream(self, kind: Any) -> Iterator[np.ndarray | str]:
        require_no_categories(kind, self.reading.path)
        rows = chain.from_iterable(self.arrays.values())
        return (row if np.isfinite(row).all() else NOT_FINITE for row in rows)

    def _load(self, split: str, members: list[int], kind: Any) -> Loaded:
        require_no_categories(kind, self.reading.path)
        parts = self.arrays_of(split)
        features = stacked(parts, sum(map(len, parts))) if parts[1:] else parts[0]
        valid = finite_rows(features)
        failures = dict.fromkeys(np.flatnonzero(~valid).tolist(), NOT_FINITE)
        return Loaded(features[valid] if failures else features, failures)
