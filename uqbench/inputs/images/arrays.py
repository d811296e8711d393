"""Images as arrays, in an npz archive or in memory."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from uqbench.inputs.archives import ArchiveReader
from uqbench.inputs.decoded import Loaded
from uqbench.inputs.images import levels
from uqbench.inputs.images.conversion import UnreadableImage, conform_arrays, conform_pixels
from uqbench.inputs.images.geometry import Geometry
from uqbench.inputs.images.pictures import SAMPLED_VALUES, Survey
from uqbench.messages.errors import BadInput


def channels_last(batch: np.ndarray, name: str) -> np.ndarray:
    """(N, H, W, C), of the type that it has."""
    if batch.ndim == 3:
        return batch[..., None]
    if batch.shape[3] in (1, 3, 4):
        return batch
    if batch.shape[1] not in (1, 3, 4):
        raise BadInput(
            f"{name} has the shape {batch.shape}, but not 1, 3 or 4 channels. "
            "Keep the one or three bands that you need."
        )
    return batch.transpose(0, 2, 3, 1)


def _pixels_or_reason(pixels: np.ndarray, geometry: Geometry) -> np.ndarray | str:
    try:
        return conform_pixels(pixels, geometry)
    except UnreadableImage as error:
        return str(error)


class ImageArrays(ArchiveReader):
    noun = "images"

    def native_shape(self) -> tuple[int, ...]:
        return (*self.shape[:2], min(self.shape[2], 3))

    def survey(self) -> Survey:
        first = self.arrays.get("train", next(iter(self.arrays.values())))
        sample = first[:: 1 + len(first) // SAMPLED_VALUES]
        deep = sample if first.dtype not in (np.uint8, bool) else ()
        spreads = (levels.spread_of(each[..., :3], levels.white_of(first.dtype)) for each in deep)
        return Survey([self.native_shape()] * len(sample), [*filter(None, spreads)])

    def stream(self, kind: Any) -> Iterator[np.ndarray | str]:
        images = chain.from_iterable(self.arrays.values())
        return (_pixels_or_reason(each, kind.geometry) for each in images)

    def _load(self, split: str, members: list[int], kind: Any) -> Loaded:
        try:
            return Loaded(conform_arrays(self.arrays_of(split), kind.geometry), {})
        except UnreadableImage as error:
            raise BadInput(f"An image in {self.reading.path} cannot be used: {error}.") from error
