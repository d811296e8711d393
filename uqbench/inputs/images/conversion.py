"""The one conversion from an image of any size and colour mode to a network's geometry."""

import hashlib
import io
import math
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from uqbench.inputs import sketches
from uqbench.inputs.decoded import in_parallel, stored_images
from uqbench.inputs.images import levels, tiffs
from uqbench.inputs.images.geometry import Geometry, ValueRange
from uqbench.messages.errors import BadInput
from uqbench.store.files import digest, file_digest

MAX_PIXELS = 150_000_000
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
"""Pillow's other readers are never tried: the one for PostScript runs a program."""
IN_MEMORY_BYTES = 256 * 2**20
GREY_MODES = ("1", "L", "LA", "La", "I", "I;16", "I;16L", "I;16B", "I;16N", "F")

# MAX_PIXELS is the limit. Pillow would warn from 89 million up.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Pillow would refuse a PNG whose colour profile or XMP text exceeds 1 MB, as a printer's does.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 32 * 2**20)

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImage(BadInput):
    """One image cannot be used. The message gives the cause, and leaves naming it to the caller."""


@contextmanager
def opened(file: Path | IO[bytes]) -> Iterator[Image.Image]:
    """Open an image file. Whatever goes wrong with it in the block is an `UnreadableImage`.

    A file object is read from its start if it can seek, and is left open.
    """
    too_large = f"more than the limit of {MAX_PIXELS // 10**6} million pixels"
    try:
        if isinstance(file, Path):
            if file.exists() and not file.is_file():
                raise UnreadableImage("not a file")
            size = file.stat().st_size
        else:
            if isinstance(file, io.TextIOBase):
                raise UnreadableImage("the file is open as text: open it with the mode 'rb'")
            file = (
                file if hasattr(file, "seekable") and file.seekable() else io.BytesIO(file.read())
            )
            file.seek(0, io.SEEK_END)
            size = file.tell()
        if size == 0:
            raise UnreadableImage("the file is empty")
        Image.init()
        with Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN]) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UnreadableImage(too_large)
            yield image
    except (UnreadableImage, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableImage(too_large) from error
    except Image.UnidentifiedImageError as error:
        with file.open("rb") if isinstance(file, Path) else nullcontext(file) as content:
            reason = tiffs.why_unopened(content)
        unknown = f"not an image in a known format ({', '.join(FORMATS)})"
        raise UnreadableImage(reason or unknown) from error
    except Exception as error:  # Decoders raise many kinds on damaged files.
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from error


def read_image(
    file: Path | IO[bytes], geometry: Geometry, cut_short: list[Path] | None = None
) -> np.ndarray:
    """With `cut_short`, a JPEG that lacks its end is read as far as it goes, and listed there."""
    try:
        with opened(file) as image:
            return conform(image, geometry)
    except UnreadableImage as error:
        if cut_short is None or not isinstance(file, Path) or "truncated" not in str(error):
            raise
    # Pillow's LOAD_TRUNCATED_IMAGES adds this marker too, but for every thread at once.
    pixels = read_image(io.BytesIO(file.read_bytes() + b"\xff\xd9"), geometry)
    cut_short.append(file)
    return pixels


def conform(image: Image.Image, geometry: Geometry) -> np.ndarray:
    """Upright uint8 (height, width, channels). Transparency becomes white, and padding black."""
    if 0 in image.size:
        raise UnreadableImage("the image has no pixels")
    stored, image = image, _eight_bits(image, geometry.value_range)
    stored.load()  # which turns a TIFF, and drops its tag
    if (turn := _UPRIGHT.get(orientation(stored))) is not None:
        image = image.transpose(turn)
    # Grey images are resized before their channel is repeated, which is a third of the work.
    mode = "L" if geometry.channels == 1 else "RGB"
    image = _resized(image if image.mode in ("L", mode) else image.convert(mode), geometry)
    pixels = np.array(image if image.mode == mode else image.convert(mode))
    return pixels.reshape(geometry.height, geometry.width, geometry.channels)


def orientation(image: Image.Image) -> int:
    """EXIF's number for it. `exif_transpose` writes all other tags back, and fails on odd ones."""
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
        return value[0] if isinstance(value, bytes | tuple) else int(value)
    except (SyntaxError, ValueError, TypeError, IndexError, struct.error):
        return 1  # as in a viewer


def deep_values(image: Image.Image) -> tuple[np.ndarray, int] | None:
    """The numbers of a grey image that is not 8-bit, and the one that its type takes as white."""
    tags = tiffs.tags_of(image)
    if image.mode == "L" and tiffs.is_signed(tags):
        return tiffs.stored_values(image), 255
    if not image.mode.startswith(("I", "F")):
        return None
    white = 1 if image.mode == "F" else 4095 if tiffs.bits(tags) == 12 else 65535
    return tiffs.stored_values(image), white


def is_deep_colour(image: Image.Image) -> bool:
    """Whether Pillow will keep only the upper half of 16 bits. Ask before the image is decoded."""
    decoding = str([tile[3] for tile in getattr(image, "tile", ())])
    return image.mode not in GREY_MODES and any(f";16{order}" in decoding for order in "BLN")


def _scaled(values: np.ndarray, white: int, value_range: ValueRange | None) -> np.ndarray:
    if reason := levels.why_unscalable(values, white, value_range):
        raise UnreadableImage(reason)
    return levels.eight_bits(values, white, value_range)


def _eight_bits(image: Image.Image, value_range: ValueRange | None) -> Image.Image:
    """An opaque image in the mode L or RGB."""
    if value_range and is_deep_colour(image):
        raise UnreadableImage(
            "--value-range cannot be applied to a 16-bit colour file. Put such images in an npz"
        )
    if reason := tiffs.why_misread(image):
        raise UnreadableImage(reason)
    if deep := deep_values(image):
        # Pillow's own conversion clips these at 255, which turns most such images white.
        values, white = deep
        pixels = _scaled(values if value_range else values.astype("f4"), white, value_range)
        # Unlike 16 unsigned bits, 32 or signed ones have no agreed white. They often hold 0 to 255.
        guessed = image.mode == "I" and image.format not in ("PNG", "PPM") and not value_range
        if guessed and values.any() and pixels.max() < levels.BLANK_LEVELS:
            raise UnreadableImage(
                f"its 32-bit or signed integers reach only {values.max()}, which is black on a "
                f"scale to {white}. Save it as 8-bit, or run with --value-range BLACK,WHITE"
            )
        return Image.fromarray(255 - pixels if tiffs.is_negative(tiffs.tags_of(image)) else pixels)
    mode = "L" if image.mode in GREY_MODES else "RGB"
    if image.has_transparency_data:
        image = image.convert("LA") if image.mode == "La" else image
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _resized(image: Image.Image, geometry: Geometry) -> Image.Image:
    resample = Image.Resampling[geometry.interpolation.upper()]
    target = (geometry.width, geometry.height)
    width, height = _resized_size(image, geometry)
    left, top = _offset(width, geometry.width), _offset(height, geometry.height)
    window = (left, top, left + geometry.width, top + geometry.height)
    if width * height > 100 * geometry.width * geometry.height and min(left, top) >= 0:
        # A thin strip would grow to gigabytes, so only the part that is kept gets resized.
        across, down = image.width / width, image.height / height
        right, bottom = min(window[2] * across, image.width), min(window[3] * down, image.height)
        return image.resize(target, resample, box=(left * across, top * down, right, bottom))
    return image.resize((width, height), resample).crop(window)


def _resized_size(image: Image.Image, geometry: Geometry) -> tuple[int, int]:
    """The size before the centre is cropped, rounded as in timm's evaluation transform."""
    width = math.floor(geometry.width / geometry.crop_fraction)
    height = math.floor(geometry.height / geometry.crop_fraction)
    if geometry.resize == "squash":
        return width, height
    if geometry.resize == "pad":
        ratio = max(image.width / width, image.height / height)
        return max(1, round(image.width / ratio)), max(1, round(image.height / ratio))
    if width == height:
        shorter = min(image.size)
        return int(width * image.width / shorter), int(height * image.height / shorter)
    ratio = min(image.width / width, image.height / height)
    return round(image.width / ratio), round(image.height / ratio)


def _offset(size: int, kept: int) -> int:
    return round((size - kept) / 2) if size >= kept else -((kept - size) // 2)


def conform_pixels(pixels: np.ndarray, geometry: Geometry) -> np.ndarray:
    """`conform` for one array (H, W, C) of any numeric type."""
    if pixels.dtype != np.uint8:
        value_range = None if pixels.dtype == bool else geometry.value_range
        pixels = _scaled(pixels, levels.white_of(pixels.dtype), value_range)
    if pixels.shape[2] == 4 and not _is_alpha(pixels[..., 3]):
        raise UnreadableImage(
            "its fourth channel does not look like transparency, and may be infrared, depth or "
            "padding. Keep the three channels that you need, as in array[..., :3]"
        )
    return conform(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), geometry)


def _is_alpha(channel: np.ndarray) -> bool:
    """An array has no tag to say so. An alpha is opaque somewhere, and mostly opaque or clear."""
    opaque = channel == 255
    return bool(opaque.any() and (opaque | (channel == 0)).mean() >= 0.5)


def conform_arrays(parts: list[np.ndarray], geometry: Geometry) -> np.ndarray:
    """`conform` for arrays (N, H, W) or (N, H, W, C), joined. If big, a memory map."""
    parts = [part[..., None] if part.ndim == 3 else part for part in parts]
    shape = (sum(map(len, parts)), geometry.height, geometry.width, geometry.channels)
    layout = [(part.shape, part.dtype.str) for part in parts]
    if geometry.crop_fraction == 1 and layout == [(shape, "|u1")]:
        return parts[0]
    convert = partial(conform_pixels, geometry=geometry)
    rows = chain.from_iterable(in_parallel(convert, part, "Resizing") for part in parts)
    if math.prod(shape) <= IN_MEMORY_BYTES:
        return np.fromiter(rows, np.dtype((np.uint8, shape[1:])), shape[0])
    content = hashlib.sha256()
    for pixels in chain.from_iterable(parts):
        content.update(pixels.tobytes())
    key = digest(content.hexdigest(), layout, geometry.model_dump())
    return stored_images(key, conversion_digest(), shape, rows).inputs


def conversion_digest() -> str:
    """Changes whenever `conform` might give other pixels, or those other sketches."""
    code = (__file__, levels.__file__, tiffs.__file__, sketches.__file__)
    return digest([file_digest(Path(file)) for file in code], Image.__version__)
