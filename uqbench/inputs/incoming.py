"""What a detector is asked about, as a stream of named inputs as its kind stores them."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, MappingView, Sequence, Set
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from uqbench.inputs import tables
from uqbench.inputs.catalogue import printable
from uqbench.inputs.kind import InputKind
from uqbench.inputs.kinds import open_user_data
from uqbench.messages.errors import BadInput
from uqbench.messages.progress import say

Named = tuple[str, np.ndarray | str]
"""An input's path ("" if it has none), and its values or why it has none."""


def is_live(inputs: Any) -> bool:
    """Whether its next item may not exist yet, as with a generator or a camera."""
    whole = isinstance(inputs, Sequence | Set | Mapping | MappingView | pd.DataFrame)
    single = hasattr(inputs, "__array__") or _is_encoded(inputs)
    return isinstance(inputs, Iterable) and not (whole or single)


class Incoming:
    def __init__(self, kind: InputKind, columns: list[str] | None) -> None:
        self.kind, self.columns = kind, columns
        self.notes: list[str] = []

    def read(self, inputs: Any) -> Iterator[Named]:
        """One input, a batch of them as an array or a DataFrame, or any iterable of inputs."""
        if isinstance(inputs, str) and not self.kind.is_path(inputs) and os.path.exists(inputs):  # noqa: PTH110
            self.notes.append(f"{inputs!r} is taken as a text. For the file, pass a pathlib.Path.")
            say(f"Warning: {self.notes[-1]}")
        if not self.kind.shape[1:]:
            inputs = _as_table(inputs, self.columns)
        if isinstance(inputs, str | os.PathLike | Image.Image) or _is_encoded(inputs):
            inputs = [inputs]
        elif isinstance(inputs, pd.DataFrame):
            inputs = self.kind.items_of(inputs, self.columns)
        elif hasattr(inputs, "__array__") and np.asarray(inputs).dtype.kind in "biuf":
            inputs = self.kind.items_of(np.asarray(inputs), None)
        if not isinstance(inputs, Iterable):
            raise BadInput(
                "Expected texts, paths, bytes, open files, PIL images or arrays, "
                f"not {type(inputs).__name__}."
            )
        for are_paths, run in groupby(inputs, self.kind.is_path):
            if are_paths:
                yield from self._from_paths([Path(path) for path in run])
            else:
                yield from ((_name_of(item), self._from_memory(item)) for item in run)

    def _from_paths(self, paths: list[Path]) -> Iterator[Named]:
        # All are opened first, so that a fault in the last does not wait for the others' scores.
        streams: list[Iterator[Named]] = []
        for are_many, run in groupby(paths, self.kind.holds_many):
            group = list(run)
            streams += map(self._from_reader, group) if are_many else [self._from_files(group)]
        return chain.from_iterable(streams)

    def _from_files(self, files: list[Path]) -> Iterator[Named]:
        names = (printable(str(file)) for file in files)
        return zip(names, self.kind.from_files(files), strict=True)

    def _from_reader(self, path: Path) -> Iterator[Named]:
        how = {"columns": self.columns, "expected": type(self.kind), **self.kind.reading}
        reader, width = open_user_data(path, labelled=False, logits=False, **how), how.get("width")
        self.notes += reader.notes
        self.kind.require_same(reader.kind, path)
        if width and reader.native_shape() != (width,):
            raise BadInput(
                f"{path} holds inputs of shape {reader.native_shape()}, and the detector takes "
                f"{width} features."
            )
        return zip(map(printable, reader.addresses()), reader.stream(self.kind), strict=True)

    def _from_memory(self, item: Any) -> np.ndarray | str:
        is_content = _is_encoded(item) and not hasattr(item, "read")
        return self.kind.from_memory(io.BytesIO(item) if is_content else item)


def _as_table(inputs: Any, columns: list[str] | None) -> Any:
    """A DataFrame, if it is one row by its columns' names, or a dictionary of whole columns."""
    if isinstance(inputs, pd.Series) and columns:
        is_row = {*columns} <= {tables.column_name(str(name)) for name in inputs.index}
        inputs = inputs.to_dict() if is_row else inputs
    if not isinstance(inputs, Mapping):
        return inputs
    whole = all(map(pd.api.types.is_list_like, inputs.values()))
    return pd.DataFrame(dict(inputs) if whole else [inputs], dtype=object)


def _is_encoded(item: Any) -> bool:
    """Whether it is the content of an image file, or such a file opened."""
    if isinstance(item, memoryview):
        return item.ndim == 1 == item.itemsize
    # A camera may have a `read` too, but it is no file, and iterates over its frames.
    is_file = hasattr(item, "read") and (hasattr(item, "seek") or not isinstance(item, Iterable))
    return is_file or isinstance(item, bytes | bytearray)


def _name_of(item: Any) -> str:
    name = getattr(item, "name", "") if _is_encoded(item) else ""
    return printable(name) if isinstance(name, str) else ""
