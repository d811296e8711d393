"""A split: indices in, a preprocessed batch out."""

import math
import mmap
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from uqbench.interface.preprocessing import Normaliser, Preprocessing

Result = TypeVar("Result")
LARGEST_RESIDENT_BYTES = 2**31
_READER = ThreadPoolExecutor(1, "uqbench-reader")  # whose thread starts on first use


def inference_batch_size(shape: tuple[int, ...], device: torch.device | None = None) -> int:
    """A CPU is fastest if the activations stay in its cache, and a GPU if it is kept full."""
    pixels = 2**16 if device is None or device.type == "cpu" else 2**23
    return max(16, min(1024, 2 ** int(math.log2(pixels / math.prod(shape[1:])))))


def read_rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Copy rows out of an array. Pages of a memory map are released, so they never pile up."""
    copied = np.asarray(array[rows])
    mapping = getattr(array, "_mmap", None)
    if mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)
    return copied


def sent(values: Tensor, device: torch.device) -> Tensor:
    """On the device, without making the host wait for it."""
    if device.type == "cuda" and values.is_cpu:
        values = values.pin_memory()
    return values.to(device, non_blocking=device.type not in ("cpu", "mps"))


class Split:
    """Labelled inputs, ready for the network. Whatever it returns is the caller's own copy."""

    _resident: Tensor | None = None
    _ahead: tuple[np.ndarray, Future[Tensor]] | None = None
    _reads_ahead = False
    _largest_batch = sys.maxsize

    def __init__(
        self,
        array: np.ndarray,
        rows: np.ndarray,
        labels: np.ndarray,
        preprocessing: Preprocessing,
        device: torch.device,
    ) -> None:
        self.device = device
        self.shape = preprocessing.shape
        self._normalise = Normaliser(preprocessing, device)
        self._labels = torch.tensor(labels, dtype=torch.long, device=device)
        self._mapped, self._rows = array, rows
        # A memory map may exceed the device, so it is read batch by batch, as is any stand-in.
        whole = isinstance(array, np.ndarray) and not isinstance(array, np.memmap)
        if whole and array.nbytes <= LARGEST_RESIDENT_BYTES:
            self._resident = self._on_host(array[rows]).to(device)
        else:  # on a CPU, reading ahead would only take cores from the network
            self._reads_ahead = device.type != "cpu"

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def labels(self) -> Tensor:
        return self._labels.clone()

    def take(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """The preprocessed inputs and the labels at these positions."""
        stored, labels = self._stored(indices)
        return self._normalise(stored), labels

    def batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """All inputs and labels, in order and without augmentation."""
        return self._in_batches(self._run)

    def _in_batches(
        self, work: Callable[[slice], Result], count: int | None = None
    ) -> Iterator[Result]:
        """`work` on each batch of positions. Batches are halved for as long as memory runs out."""
        start, count = 0, len(self) if count is None else count
        while start < count:
            size = min(inference_batch_size(self.shape, self.device), self._largest_batch)
            end = min(start + size, count)
            try:
                result = work(slice(start, end))
            except torch.OutOfMemoryError:
                if end - start == 1:
                    raise
                self._largest_batch = (end - start) // 2
                continue
            yield result
            start = end

    @cached_property
    def _positions(self) -> Tensor:
        return self._place(torch.arange(len(self)))

    def _run(self, rows: slice) -> tuple[Tensor, Tensor]:
        """`take` for a reader that goes through in order."""
        taken = self.take(self._positions[rows])
        self._prefetch(self._positions, slice(rows.stop, 2 * rows.stop - rows.start))
        return taken

    def _place(self, indices: Tensor) -> Tensor:
        """Move indices to where the data is, once, so that no step has to."""
        return indices if self._resident is None else sent(indices, self.device)

    def _prefetch(self, order: Tensor, part: slice) -> None:
        """Read the inputs at these positions while the device works."""
        if self._reads_ahead and len(rows := self._rows[order[part].numpy()]):
            self._ahead = rows, _READER.submit(self._read, rows)

    def _stored(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        placed = sent(indices, self.device)
        if self._resident is not None:
            return self._resident.index_select(0, placed), self._labels[placed]
        rows, ahead, self._ahead = self._rows[indices.cpu().numpy()], self._ahead, None
        stored = ahead[1].result() if ahead and np.array_equal(ahead[0], rows) else self._read(rows)
        return sent(stored, self.device), self._labels[placed]

    def _read(self, rows: np.ndarray) -> Tensor:
        return self._on_host(read_rows(self._mapped, rows))

    def _on_host(self, values: np.ndarray) -> Tensor:
        lacks_float64 = self.device.type == "mps" and values.dtype == np.float64
        return torch.from_numpy(values.astype("f4") if lacks_float64 else values)
