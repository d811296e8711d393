"""Rows that may exceed memory: written to a file as they come, and then mapped into memory."""

import math
import mmap
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from uqbench.messages.errors import BadInput
from uqbench.store.files import cache_folder, require_writable

LARGE_BYTES = 2**27
"""Anything smaller stays in memory."""
CHUNK_BYTES = 2**24
MOST_THREADS = 8

Result = TypeVar("Result")


def bytes_of(rows: Tensor) -> memoryview:
    return rows.detach().contiguous().view(-1).view(torch.uint8).numpy().data


class Pile:
    """Takes batches of rows on the CPU, and gives each reader its own copy of them all."""

    def __init__(self, parts: Iterable[Tensor] = ()) -> None:
        self._parts: list[Tensor] = []
        self._file: IO[bytes] | None = None
        self._writer: ThreadPoolExecutor | None = None
        self._writing: Future[int] | None = None
        self._size = 0
        for part in parts:
            self.append(part)

    def append(self, rows: Tensor) -> None:
        self._parts.append(rows)
        self._dtype, self._shape = rows.dtype, rows.shape[1:]
        self._size += rows.nbytes
        if self._size <= LARGE_BYTES:
            return
        if self._file is None or self._writer is None:
            self._file, self._writer = _scratch_file(self._size), ThreadPoolExecutor(1)
            weakref.finalize(self, self._file.close)
        while self._parts:  # each is written while the caller makes the next
            content = bytes_of(self._parts.pop(0))
            self._finish_writing()
            self._writing = self._writer.submit(self._file.write, content)

    def _finish_writing(self) -> None:
        if self._writing:
            self._writing.result()

    def whole(self) -> Tensor:
        if self._file is None:
            return torch.cat(self._parts)
        self._finish_writing()
        self._file.flush()
        # This takes memory only where it is written to, and the file stays as it is.
        content = mmap.mmap(self._file.fileno(), self._size, access=mmap.ACCESS_COPY)
        return torch.frombuffer(content, dtype=self._dtype).view(-1, *self._shape)


class SideBySide:
    """Stands in for `np.hstack` of float32 matrices, and joins only the rows that are asked for."""

    dtype, ndim = np.dtype("f4"), 2

    def __init__(self, *parts: np.ndarray) -> None:
        self.parts, self.shape = parts, (len(parts[0]), sum(each.shape[1] for each in parts))
        self.size, self.nbytes = math.prod(self.shape), sum(each.nbytes for each in parts)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        if isinstance(rows, np.ndarray) and _in_a_row(rows):
            rows = slice(rows[0], rows[-1] + 1)  # which spares a copy
        return np.hstack([each[rows] for each in self.parts])


def _in_a_row(rows: np.ndarray) -> bool:
    return bool(
        rows.dtype.kind == "i" and len(rows) and rows[0] >= 0 and (np.diff(rows) == 1).all()
    )


def stacked(parts: Iterable[np.ndarray], count: int) -> np.ndarray:
    """`np.concatenate` of parts that have `count` rows in all. If large, a read-only map."""
    first = next(parts := iter(parts))
    shape = count, *first.shape[1:]
    if (size := math.prod(shape) * first.itemsize) <= LARGE_BYTES:
        return np.concatenate([first, *parts])
    with _scratch_file(size) as file:
        first.tofile(file)
        for part in parts:
            part.tofile(file)
        return np.memmap(file, first.dtype, "r", 0, shape)


def by_chunks(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """`function(*arrays)`, for one that treats each row by itself, with little memory."""
    count, size = len(arrays[0]), sum(each.nbytes for each in arrays)
    if size <= LARGE_BYTES:
        return function(*arrays)
    step = max(1, CHUNK_BYTES * count // size)
    parts = ([each[at : at + step] for each in arrays] for at in range(0, count, step))
    return stacked((function(*part) for part in parts), count)


def finite_rows(array: np.ndarray) -> np.ndarray:
    if isinstance(array, SideBySide):
        return np.all([*map(finite_rows, array.parts)], axis=0)
    return np.concatenate([*in_threads(lambda x: np.isfinite(x).all(axis=1), chunks_of(array))])


def chunks_of(array: np.ndarray) -> Iterator[np.ndarray]:
    step = max(1, CHUNK_BYTES * len(array) // max(1, array.nbytes))
    return (array[at : at + step] for at in range(0, max(1, len(array)), step))


def in_threads(function: Callable[[Any], Result], parts: Iterable[Any]) -> Iterator[Result]:
    """`map` for NumPy's and hashlib's work, which holds only a part for each thread at a time."""
    threads, parts = min(torch.get_num_threads(), MOST_THREADS), iter(parts)
    with ThreadPoolExecutor(threads) as pool:
        while some := [*islice(parts, threads)]:
            yield from pool.map(function, some) if some[1:] else map(function, some)


def _scratch_file(size: int) -> IO[bytes]:
    """It has no name, and so goes with its last map. /tmp comes last, as it may be in memory."""
    try:
        require_writable(folder := cache_folder(), "cache")
    except BadInput:  # a detector may be served where nothing else can be written
        folder = Path(tempfile.gettempdir())
    if size > (free := shutil.disk_usage(folder).free):
        raise BadInput(
            f"An array needs {size / 1e9:.1f} GB on disk, and {folder} has {free / 1e9:.1f} GB "
            "free. Set UQBENCH_CACHE to a larger disk."
        )
    return tempfile.TemporaryFile(dir=folder)
