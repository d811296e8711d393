"""A list of image files as a source."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median_low

import numpy as np
from PIL import ExifTags

from uqbench.data.preprocessing import Geometry
from uqbench.errors import BadInput
from uqbench.storage import digest
from uqbench.userdata import images
from uqbench.userdata.catalogue import Catalogue, Loaded, Request, Source
from uqbench.userdata.store import in_parallel, stamp, stored_images

_SAMPLED_HEADERS = 256


def pixels_or_reason(path: Path, geometry: Geometry) -> np.ndarray | str:
    try:
        return images.read_image(path, geometry)
    except images.UnreadableImage as error:
        return str(error)


class ImageFiles(Source):
    noun = "images"

    def __init__(
        self, request: Request, catalogue: Catalogue, files: list[Path], notes: Sequence[str]
    ) -> None:
        super().__init__(request, catalogue, notes)
        self.files = files

    def native_shape(self) -> tuple[int, ...]:
        # Test images must have no say in the preprocessing.
        members = self._members[self.splits[0]]
        shapes, reason = [], ""
        for position in np.random.default_rng(0).permutation(members):
            try:
                with images.opened(self.files[position]) as image:
                    width, height = image.size
                    # A PNG must be decoded to find its EXIF, and a TIFF's size is upright already.
                    with suppress(KeyError):
                        if "exif" in image.info and image.getexif()[ExifTags.Base.Orientation] > 4:
                            width, height = height, width
                    shapes.append((height, width, 1 if image.mode in images.GREY_MODES else 3))
            except images.UnreadableImage as error:
                reason = f"{self.ids[position]}: {error}"
            if len(shapes) == _SAMPLED_HEADERS:
                break
        if not shapes:
            raise BadInput(f"No image of {self.request.path} can be read. For example, {reason}.")
        heights, widths, channels = zip(*shapes, strict=True)
        return median_low(heights), median_low(widths), max(channels)

    def stream(self, geometry: Geometry | None) -> Iterator[np.ndarray | str]:
        read = partial(pixels_or_reason, geometry=self._require_images(geometry))
        return in_parallel(read, self.files, f"Reading {self.name}")

    def _load(self, split: str, members: list[int], geometry: Geometry | None) -> Loaded:
        geometry = self._require_images(geometry)
        files = [self.files[position] for position in members]
        read = partial(pixels_or_reason, geometry=geometry)
        place = str(self.request.path.resolve())
        stored = stored_images(
            name=digest(place, self.request.labelled, split, geometry.model_dump()),
            version=digest(
                images.conversion_digest(), [self.ids[at] for at in members], [*map(stamp, files)]
            ),
            shape=(geometry.height, geometry.width, geometry.channels),
            count=len(files),
            rows=lambda: in_parallel(read, files, f"Decoding {self.name} ({split})"),
            still_fails=lambda position: isinstance(read(files[position]), str),
        )
        failures = {members[position]: reason for position, reason in stored.failures.items()}
        return Loaded(stored.pixels, failures, stored.fingerprint)
