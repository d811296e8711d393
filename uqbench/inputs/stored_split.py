"""A split of stored inputs, which stay on the device if they are few enough."""

from concurrent.futures import Future, ThreadPoolExecutor
from copy import copy
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from uqbench.inputs.kind import Augmentation, InputKind
from uqbench.inputs.subset import read_rows
from uqbench.interface.split import Split, sent

LARGEST_RESIDENT_BYTES = 2**31
_READER = ThreadPoolExecutor(1, "uqbench-reader")  # whose thread starts on first use


class StoredSplit(Split):
    _resident: Tensor | None = None
    _places: Tensor | None = None
    """Where the resident inputs have those of a part."""
    _ahead: tuple[np.ndarray, Future[Tensor]] | None = None
    _reads_ahead = False

    def __init__(
        self,
        array: np.ndarray,
        rows: np.ndarray,
        labels: np.ndarray,
        kind: InputKind,
        device: torch.device,
    ) -> None:
        super().__init__(labels, kind.shape, device)
        self._kind, self._normalise = kind, kind.normaliser(device)
        self._mapped, self._rows = array, rows
        lengths = kind.lengths(array)
        self._lengths = None if lengths is None else lengths[rows]
        # A memory map may exceed the device, so it is read batch by batch, as is any stand-in.
        whole = isinstance(array, np.ndarray) and not isinstance(array, np.memmap)
        if whole and array.nbytes <= LARGEST_RESIDENT_BYTES:
            self._resident = self._on_host(array[rows]).to(device)
        else:  # on a CPU, reading ahead would only take cores from the network
            self._reads_ahead = device.type != "cpu"

    def take(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        stored, labels = self._stored(indices)
        return self._normalise(stored), labels

    def batch(
        self, rows: slice, order: Tensor | None = None, augmentation: Augmentation | None = None
    ) -> tuple[Tensor, Tensor]:
        """Training gives an `order` that it has `placed`. The next batch is read meanwhile."""
        order = self._in_order if order is None else order
        stored, labels = self._stored(order[rows])
        if self._reads_ahead:
            following = self._rows[order[rows.stop : 2 * rows.stop - rows.start].numpy()]
            if len(following):
                self._ahead = following, _READER.submit(self._read, following)
        if augmentation is not None:
            stored = self._kind.augmented(stored, augmentation)
        return self._normalise(stored), labels

    def part(self, positions: np.ndarray, labels: np.ndarray) -> "StoredSplit":
        """With other labels. It shares the inputs, and so takes next to no memory."""
        part, places = copy(self), sent(torch.from_numpy(positions), self.device)
        vars(part).pop("_in_order", None)
        Split.__init__(part, labels, self.shape, self.device)
        part._rows = self._rows[positions]
        part._lengths = None if self._lengths is None else self._lengths[positions]
        part._places = places if self._places is None else self._places[places]
        return part

    def placed(self, indices: Tensor) -> Tensor:
        """Move indices to where the data is, once, so that no step has to."""
        return indices if self._resident is None else sent(indices, self.device)

    @cached_property
    def _in_order(self) -> Tensor:
        return self.placed(torch.arange(len(self)))

    def _stored(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        placed = sent(indices, self.device)
        if self._resident is not None:
            places = placed if self._places is None else self._places[placed]
            return self._resident.index_select(0, places), self._labels[placed]
        rows, ahead, self._ahead = self._rows[indices.cpu().numpy()], self._ahead, None
        stored = ahead[1].result() if ahead and np.array_equal(ahead[0], rows) else self._read(rows)
        return sent(stored, self.device), self._labels[placed]

    def _read(self, rows: np.ndarray) -> Tensor:
        return self._on_host(read_rows(self._mapped, rows))

    def _on_host(self, values: np.ndarray) -> Tensor:
        lacks_float64 = self.device.type == "mps" and values.dtype == np.float64
        return torch.from_numpy(values.astype("f4") if lacks_float64 else values)
