"""The one conversion from an image of any size and colour mode to a network's geometry."""

import hashlib
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from uqbench.data.preprocessing import Geometry
from uqbench.errors import BadInput
from uqbench.storage import digest, file_digest
from uqbench.userdata.store import in_parallel, stored_images

MAX_PIXELS = 150_000_000
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
"""Pillow's other readers are never tried: the one for PostScript runs a program."""
IN_MEMORY_BYTES = 256 * 2**20
GREY_MODES = ("1", "L", "LA", "La", "I", "I;16", "I;16L", "I;16B", "I;16N", "F")

# MAX_PIXELS is the limit. Pillow would warn from 89 million up.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImage(BadInput):
    """One image cannot be used. The message gives the cause, and leaves naming it to the caller."""


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Open an image file. Whatever goes wrong with it in the block is an `UnreadableImage`."""
    too_large = f"more than the limit of {MAX_PIXELS // 10**6} million pixels"
    try:
        if path.exists() and not path.is_file():
            raise UnreadableImage("not a file")
        if path.stat().st_size == 0:
            raise UnreadableImage("the file is empty")
        Image.init()
        with Image.open(path, formats=[name for name in FORMATS if name in Image.OPEN]) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UnreadableImage(too_large)
            yield image
    except (UnreadableImage, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableImage(too_large) from error
    except Image.UnidentifiedImageError as error:
        raise UnreadableImage(f"not an image in a known format ({', '.join(FORMATS)})") from error
    except Exception as error:  # Decoders raise many kinds on damaged files.
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from error


def read_image(path: Path, geometry: Geometry) -> np.ndarray:
    with opened(path) as image:
        return conform(image, geometry)


def conform(image: Image.Image, geometry: Geometry) -> np.ndarray:
    """Upright uint8 (height, width, channels). Transparency becomes white, and padding black."""
    if 0 in image.size:
        raise UnreadableImage("the image has no pixels")
    image = _eight_bits(ImageOps.exif_transpose(image) or image)
    # Grey images are resized before their channel is repeated, which is a third of the work.
    mode = "L" if geometry.channels == 1 else "RGB"
    image = _resized(image if image.mode in ("L", mode) else image.convert(mode), geometry)
    pixels = np.array(image if image.mode == mode else image.convert(mode))
    return pixels.reshape(geometry.height, geometry.width, geometry.channels)


def _eight_bits(image: Image.Image) -> Image.Image:
    """An opaque image in the mode L or RGB."""
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips these at 255, which turns most such images white.
        values = np.asarray(image, np.float32)
        white = 1 if image.mode == "F" else 65535
        if not (values.min() >= 0 and values.max() <= white):
            raise UnreadableImage(
                f"its values run from {values.min():g} to {values.max():g}, outside 0 to {white}"
            )
        return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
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
    """`conform` for one uint8 array (H, W, C)."""
    return conform(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), geometry)


def conform_array(images: np.ndarray, geometry: Geometry) -> np.ndarray:
    """`conform` for uint8 (N, H, W) or (N, H, W, C): a view, an array or, if big, a memory map."""
    return conform_arrays([images[..., None] if images.ndim == 3 else images], geometry)


def conform_arrays(parts: list[np.ndarray], geometry: Geometry) -> np.ndarray:
    """`conform_array` of several arrays (N, H, W, C), one after the other."""
    shape = (geometry.height, geometry.width, geometry.channels)
    if geometry.crop_fraction == 1 and [part.shape[1:] for part in parts] == [shape]:
        return parts[0]

    def rows() -> Iterator[np.ndarray]:
        for part in parts:
            yield from in_parallel(partial(conform_pixels, geometry=geometry), part, "Resizing")

    count = sum(map(len, parts))
    if count * math.prod(shape) <= IN_MEMORY_BYTES:
        return np.fromiter(rows(), np.dtype((np.uint8, shape)), count)
    content = hashlib.sha256()
    for pixels in chain.from_iterable(parts):
        content.update(pixels.tobytes())
    name = digest(content.hexdigest(), [part.shape for part in parts], geometry.model_dump())
    return stored_images(name, conversion_digest(), shape, count, rows).pixels


def conversion_digest() -> str:
    """Changes whenever `conform` might give other pixels."""
    return digest(file_digest(Path(__file__)), Image.__version__)
