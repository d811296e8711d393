"""A split: indices in, a preprocessed batch out."""

import math
import mmap
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from uqbench.data.preprocessing import Normaliser, Preprocessing


def inference_batch_size(shape: tuple[int, ...]) -> int:
    """For inputs of this shape. On a CPU, batches whose activations stay in cache are fastest."""
    pixels = math.prod(shape[1:])
    return max(16, min(1024, 2 ** int(math.log2(2**17 / pixels))))


def read_rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Copy rows out of an array. Pages of a memory map are released, so they never pile up."""
    copied = np.asarray(array[rows])
    mapping = getattr(array, "_mmap", None)
    if mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)
    return copied


class Split:
    """Labelled inputs, ready for the network. Whatever it returns is the caller's own copy."""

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
        # A memory map may exceed the device, so it is read batch by batch.
        self._resident = None if isinstance(array, np.memmap) else self._send(array[rows])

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
        for indices in self._in_order():
            yield self.take(indices)

    def _send(self, values: np.ndarray) -> Tensor:
        lacks_float64 = self.device.type == "mps" and values.dtype == np.float64
        return torch.from_numpy(values).to(self.device, torch.float32 if lacks_float64 else None)

    def _in_order(self) -> tuple[Tensor, ...]:
        return self._place(torch.arange(len(self))).split(inference_batch_size(self.shape))

    def _place(self, indices: Tensor) -> Tensor:
        """Move indices to where the data is, once, so that no step has to."""
        return indices if self._resident is None else indices.to(self.device)

    def _stored(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        if self._resident is None:
            rows = self._rows[indices.cpu().numpy()]
            stored = self._send(read_rows(self._mapped, rows))
        else:
            stored = self._resident.index_select(0, indices.to(self.device))
        return stored, self._labels[indices.to(self.device)]
