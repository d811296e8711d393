"""Image files that are too many to keep decoded, and so are decoded whenever they are asked for."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from uqbench.inputs.decoded import decoders
from uqbench.inputs.images import conversion
from uqbench.inputs.images.geometry import Geometry
from uqbench.messages.errors import BadInput

_FEWEST_PER_PROCESS = 4


class StreamedImages:
    """Stands in for an array of images (count, height, width, channels)."""

    dtype, ndim = np.dtype("u1"), 4

    def __init__(self, files: Sequence[Path], hashes: np.ndarray, geometry: Geometry) -> None:
        self._files, self._hashes, self._geometry = files, hashes, geometry
        self.shape = len(files), geometry.height, geometry.width, geometry.channels
        self.size = math.prod(self.shape)

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, rows: Any) -> np.ndarray:
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self)))
        if np.ndim(rows) == 0:
            return self[[rows]][0]
        wanted = [(self._files[row], self._hashes[row].tobytes()) for row in rows]
        processes = decoders()
        if processes == 1 or len(wanted) < 2 * _FEWEST_PER_PROCESS:
            return _decode(wanted, self._geometry)
        size = max(_FEWEST_PER_PROCESS, math.ceil(len(wanted) / processes))
        parts = (wanted[at : at + size] for at in range(0, len(wanted), size))
        # joblib keeps its processes from one call to the next.
        work = Parallel(processes, batch_size=1)
        return np.concatenate(work(delayed(_decode)(part, self._geometry) for part in parts))


def _decode(wanted: list[tuple[Path, bytes]], geometry: Geometry) -> np.ndarray:
    batch = np.empty((len(wanted), geometry.height, geometry.width, geometry.channels), "u1")
    for pixels, (file, content) in zip(batch, wanted, strict=True):
        try:
            pixels[:] = conversion.read_image(file, geometry, cut_short=[])  # the hash decides
        except conversion.UnreadableImage as error:
            raise BadInput(f"{file} can no longer be read: {error}.") from None
        if hashlib.sha256(pixels.data).digest() != content:
            raise BadInput(f"{file} was changed during the run.")
    return batch
