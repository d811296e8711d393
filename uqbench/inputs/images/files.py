"""Reading a list of image files."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np
from PIL import Image

from uqbench.inputs.catalogue import Catalogue, FileReader
from uqbench.inputs.decoded import Loaded, in_parallel, stored_images
from uqbench.inputs.images import conversion, levels, tiffs
from uqbench.inputs.images.geometry import Geometry
from uqbench.inputs.images.pictures import SAMPLED_VALUES, Survey
from uqbench.inputs.images.streamed import StreamedImages
from uqbench.inputs.reader import Reading
from uqbench.messages.errors import BadInput
from uqbench.store.cache import stamp
from uqbench.store.files import digest

_READABLE = ".jpg .jpeg .jpe .jfif .png .bmp .gif .tif .tiff .webp .ppm .pgm .pbm .pnm .jp2 .avif"
# These are listed as unreadable: to ignore them would silently drop a phone's or a scanner's data.
_UNREADABLE = ".heic .heif .jxl .dcm"
IMAGE_SUFFIXES = (*_READABLE.split(), *_UNREADABLE.split())
_SAMPLED_HEADERS = 256


def pixels_or_reason(
    path: Path, geometry: Geometry, cut_short: list[Path] | None = None
) -> np.ndarray | str:
    try:
        return conversion.read_image(path, geometry, cut_short)
    except conversion.UnreadableImage as error:
        return str(error)


def _upright_shape(image: Image.Image) -> tuple[int, ...]:
    width, height = image.size
    # A PNG must be decoded to find its EXIF, and a TIFF's size is upright already.
    if "exif" in image.info and 4 < conversion.orientation(image) <= 8:
        width, height = height, width
    return height, width, 1 if image.mode in conversion.GREY_MODES else 3


def _unread_parts(image: Image.Image) -> str | None:
    if not (tags := tiffs.tags_of(image)) or tiffs.why_misread(image):
        return None
    if (bands := tiffs.bands(tags)) > len(image.getbands()):
        return f"{bands} bands, of which only the first {len(image.getbands())} are read"
    several = getattr(image, "is_animated", False)
    return "several pages, of which only the first is read" if several else None


def _spread(image: Image.Image) -> levels.Spread | None:
    """This decodes the image only if it is not 8-bit."""
    deep_colour = conversion.is_deep_colour(image)
    if tiffs.why_misread(image):
        return None
    if deep_colour:
        spread = levels.spread_of(np.asarray(image)[..., :3] * np.uint16(257), 65535)
        return spread and spread._replace(scalable=False)
    deep = conversion.deep_values(image)
    return deep and levels.spread_of(*deep)


class ImageFiles(FileReader):
    noun = "images"

    def __init__(
        self,
        kind: type,
        reading: Reading,
        catalogue: Catalogue,
        files: list[Path],
        notes: Sequence[str],
        name: str | None = None,
    ) -> None:
        super().__init__(kind, reading, catalogue, notes, name)
        self.files = files
        self._survey: Survey | None = None
        self._refusal = ""
        self.reads_cut_short = False
        """Whether a JPEG may lack its end, as it may in OpenOOD."""

    @property
    def contents(self) -> str:
        return self.noun

    def native_shape(self) -> tuple[int, ...]:
        if not (shapes := self.survey().shapes):
            raise BadInput(
                f"No image of {self.reading.path} can be read. For example, {self._refusal}."
            )
        heights, widths, channels = zip(*shapes, strict=True)
        return median_low(heights), median_low(widths), max(channels)

    def survey(self) -> Survey:
        if self._survey is not None:
            return self._survey
        found = Survey()
        unread: dict[str, str] = {}
        # Test images must have no say in the preprocessing.
        for position in np.random.default_rng(0).permutation(self._members[self.splits[0]]):
            try:
                with conversion.opened(self.files[position]) as image:
                    found.shapes.append(_upright_shape(image))
                    if kind := _unread_parts(image):
                        unread.setdefault(kind, self.ids[position])
                    if len(found.spreads) < SAMPLED_VALUES and (spread := _spread(image)):
                        found.spreads.append(spread)
            except conversion.UnreadableImage as error:
                self._refusal = f"{self.ids[position]}: {error}"
            if len(found.shapes) == _SAMPLED_HEADERS:
                break
        found.left_out.extend(
            f"{self.name} has TIFFs such as {example} with {kind}."
            for kind, example in unread.items()
        )
        self._survey = found
        return found

    def addresses(self) -> Iterator[str]:
        return map(str, self.files)

    def stream(self, kind: Any) -> Iterator[np.ndarray | str]:
        read = partial(pixels_or_reason, geometry=kind.geometry)
        return in_parallel(read, self.files, f"Reading {self.name}")

    def _load(self, split: str, members: list[int], kind: Any) -> Loaded:
        geometry = kind.geometry
        files = [self.files[position] for position in members]
        cut_short: list[Path] | None = [] if self.reads_cut_short else None
        read = partial(pixels_or_reason, geometry=geometry, cut_short=cut_short)
        place = str(self.reading.path.resolve())
        stamps = [*map(stamp, files)]
        self._stamps |= zip(files, stamps, strict=True)

        def notes() -> list[str]:
            cut = {*(cut_short or ())}
            return [
                f"{self.name}: {self.ids[at]} lacks its last bytes, and is read as far as it goes."
                for at in members
                if self.files[at] in cut
            ]

        return stored_images(
            key=digest(place, self.name, self.reading.labelled, split, geometry.model_dump()),
            version=digest(
                conversion.conversion_digest(), [self.ids[at] for at in members], stamps
            ),
            shape=(len(files), geometry.height, geometry.width, geometry.channels),
            rows=in_parallel(read, files, f"Decoding {self.name} ({split})"),
            still_fails=lambda position: isinstance(read(files[position]), str),
            again=lambda kept, hashes: StreamedImages([files[at] for at in kept], hashes, geometry),
            notes=notes,
        )
