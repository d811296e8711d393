"""A split: indices in, a preprocessed batch out."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

Result = TypeVar("Result")
LARGEST_BATCH = 1024


def inference_batch_size(shape: tuple[int, ...], device: torch.device | None = None) -> int:
    """A CPU is fastest if the activations stay in its cache, and a GPU if it is kept full."""
    pixels = 2**16 if device is None or device.type == "cpu" else 2**23
    return max(16, min(LARGEST_BATCH, 2 ** int(math.log2(pixels / math.prod(shape[1:])))))


def sent(values: Tensor, device: torch.device) -> Tensor:
    """On the device, without making the host wait for it."""
    if device.type == "cuda" and values.is_cpu:
        values = values.pin_memory()
    return values.to(device, non_blocking=device.type not in ("cpu", "mps"))


class BatchLimit:
    """The largest batch that fits in memory. It is halved whenever one does not."""

    def __init__(self, largest: int = sys.maxsize, device: torch.device | None = None) -> None:
        self.largest = largest
        self._most_tokens = 2**11 if device is None or device.type == "cpu" else 2**15

    def map(
        self, work: Callable[[slice], Result], count: int, lengths: np.ndarray | None = None
    ) -> Iterator[Result]:
        """`work` on each batch of the positions up to `count`. Long sequences get small batches."""
        start = 0
        while start < count:
            end = min(start + self.largest, count)
            if lengths is not None:
                padded = np.maximum.accumulate(lengths[start:end]) * np.arange(1, end - start + 1)
                end = start + max(1, int((padded <= self._most_tokens).sum()))
            try:
                result = work(slice(start, end))
            except torch.OutOfMemoryError:
                if end - start == 1:
                    raise
                self.largest = (end - start) // 2
                continue
            yield result
            start = end


class Split(ABC):
    """Labelled inputs, ready for the network. Whatever it returns is the caller's own copy."""

    _lengths: np.ndarray | None = None

    def __init__(self, labels: np.ndarray, shape: tuple[int, ...], device: torch.device) -> None:
        self.device, self.shape = device, shape
        self._labels = torch.tensor(labels, dtype=torch.long, device=device)
        self._limit = BatchLimit(inference_batch_size(shape, device), device)

    def __len__(self) -> int:
        return len(self._labels)

    @property
    def labels(self) -> Tensor:
        return self._labels.clone()

    @abstractmethod
    def take(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """The preprocessed inputs and the labels at these positions."""

    def batch(self, rows: slice) -> tuple[Tensor, Tensor]:
        """`take`, for a reader that goes through in order."""
        return self.take(torch.arange(rows.start, rows.stop))

    def batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """All inputs and labels, in order and without augmentation."""
        return self.in_batches(self.batch)

    def in_batches(
        self, work: Callable[[slice], Result], count: int | None = None
    ) -> Iterator[Result]:
        """`work` on each batch of positions, or of the first `count`, as memory allows."""
        lengths = self._lengths
        if count is not None and lengths is not None:  # which may be any of the inputs
            lengths = np.full(count, lengths.max())
        return self._limit.map(work, len(self) if count is None else count, lengths)
