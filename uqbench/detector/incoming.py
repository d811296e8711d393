"""What a detector is asked about, as a stream of named inputs in its geometry."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, MappingView, Sequence, Set
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from uqbench.inputs import tables
from uqbench.inputs.archives import as_inputs
from uqbench.inputs.decoded import in_parallel
from uqbench.inputs.images import conversion
from uqbench.inputs.images.files import ImageFiles, pixels_or_reason
from uqbench.inputs.opening import open_user_data
from uqbench.inputs.reader import printable
from uqbench.interface.preprocessing import Preprocessing
from uqbench.messages.errors import BadInput

Named = tuple[str, np.ndarray | str]
"""An input's path ("" if it has none), and its values or why it has none."""


def is_live(inputs: Any) -> bool:
    """Whether its next item may not exist yet, as with a generator or a camera."""
    whole = isinstance(inputs, Sequence | Set | Mapping | MappingView | pd.DataFrame)
    single = hasattr(inputs, "__array__") or _is_encoded(inputs)
    return isinstance(inputs, Iterable) and not (whole or single)


class Incoming:
    def __init__(self, preprocessing: Preprocessing, columns: list[str] | None) -> None:
        self.geometry, self.shape = preprocessing.geometry, preprocessing.shape
        self.columns = columns
        self.notes: list[str] = []

    def read(self, inputs: Any) -> Iterator[Named]:
        """One input, a batch of them as an array or a DataFrame, or any iterable of inputs."""
        if isinstance(inputs, str | os.PathLike | Image.Image) or _is_encoded(inputs):
            inputs = [inputs]
        elif isinstance(inputs, pd.DataFrame):
            inputs = self._in_order(inputs)
        elif hasattr(inputs, "__array__") and np.asarray(inputs).dtype.kind in "biuf":
            inputs = self._as_batch(np.asarray(inputs))
        if not isinstance(inputs, Iterable):
            raise BadInput(
                "Expected paths, bytes, open files, PIL images or arrays, "
                f"not {type(inputs).__name__}."
            )
        for are_paths, run in groupby(inputs, lambda item: isinstance(item, str | os.PathLike)):
            if are_paths:
                yield from self._from_paths([Path(path) for path in run])
            else:
                yield from ((_name_of(item), self._from_memory(item)) for item in run)

    def _from_paths(self, paths: list[Path]) -> Iterator[Named]:
        # All are opened first, so that a fault in the last does not wait for the others' scores.
        streams: list[Iterator[Named]] = []
        for are_sources, run in groupby(paths, _holds_many):
            group = list(run)
            streams += map(self._from_source, group) if are_sources else [self._from_files(group)]
        return chain.from_iterable(streams)

    def _from_files(self, files: list[Path]) -> Iterator[Named]:
        if self.geometry is None:
            raise BadInput(f"This detector takes features, and {files[0]} is no CSV or npz.")
        read = partial(pixels_or_reason, geometry=self.geometry)
        # A live source's frames come singly, and need neither threads nor a progress bar.
        pixels = in_parallel(read, files, "Predicting") if files[1:] else map(read, files)
        return zip((printable(str(file)) for file in files), pixels, strict=True)

    def _from_source(self, path: Path) -> Iterator[Named]:
        width = None if self.geometry else self.shape[0]
        source = open_user_data(
            path, labelled=False, columns=self.columns, logits=False, width=width
        )
        self.notes += source.notes
        names = (f"{path}:{row}" for row in source.ids)
        if isinstance(source, ImageFiles):
            names = (str(file) for file in source.files)
        elif self.geometry is None and (shape := source.native_shape()) != self.shape:
            raise BadInput(
                f"{path} holds inputs of shape {shape}, and the detector takes {self.shape[0]} "
                "features."
            )
        return zip(map(printable, names), source.stream(self.geometry), strict=True)

    def _in_order(self, frame: pd.DataFrame) -> np.ndarray:
        if self.geometry is not None:
            raise BadInput("This detector takes images. Pass the DataFrame's column of paths.")
        if self.columns is not None:
            frame = frame.rename(columns=lambda name: tables.column_name(str(name)))
            if missing := [name for name in self.columns if name not in frame]:
                raise BadInput(f"The DataFrame has no column {tables.some(missing)}.")
            frame = frame[self.columns]
        frame = frame.astype(object).replace(
            {r"(?i)^\s*true\s*$": "1", r"(?i)^\s*false\s*$": "0"}, regex=True
        )
        return frame.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)

    def _as_batch(self, array: np.ndarray) -> np.ndarray:
        if self.geometry is None:
            return array[None] if array.ndim < 2 else array
        if array.ndim < 3 or (array.ndim == 3 and array.shape[2] in (1, 3, 4)):
            return array[None]
        if array.ndim == 3 and len(array) == 3 == self.geometry.channels:
            raise BadInput(
                f"An array of shape {array.shape} may be one colour image or three grey ones. "
                "Pass [array] for one, or list(array) for three."
            )
        return array

    def _from_memory(self, item: Any) -> np.ndarray | str:
        if _is_encoded(item):
            if self.geometry is None:
                raise BadInput(
                    "This detector takes features, and bytes or an open file are read as an image. "
                    "Pass an array, a DataFrame or the path of a CSV."
                )
            try:
                file = item if hasattr(item, "read") else io.BytesIO(item)
                return conversion.read_image(file, self.geometry)
            except conversion.UnreadableImage as error:
                return str(error)
        if isinstance(item, Image.Image) and self.geometry is not None:
            try:
                return conversion.conform(item, self.geometry)
            except (OSError, ValueError, SyntaxError) as error:  # Pillow decodes only now.
                return str(error)
        array = np.asarray(item)
        if self.geometry is None:
            if array.shape != self.shape:
                raise BadInput(
                    f"The detector takes {self.shape[0]} features per input, "
                    f"not an array of shape {array.shape}."
                )
            row = as_inputs(array[None], "The input")[0].copy()  # a source may reuse its buffer
            return row if np.isfinite(row).all() else "a feature is NaN or infinite"
        if array.ndim not in (2, 3):
            raise BadInput(f"An image is (H, W) or (H, W, C), not of shape {array.shape}.")
        return conversion.conform_pixels(as_inputs(array[None], "The input")[0], self.geometry)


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


def _holds_many(path: Path) -> bool:
    return os.path.isdir(path) or path.suffix.lower() in (*tables.SUFFIXES, ".npz", ".txt")  # noqa: PTH112
