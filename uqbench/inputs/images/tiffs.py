"""What a TIFF's tags say about its pixels, where Pillow alone would misread them or give up."""

import io
import re
import struct
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
from PIL import Image, TiffImagePlugin
from PIL.ExifTags import Base

Tags = Mapping[int, Any]

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_UNSIGNED, _SIGNED, _FLOAT = 1, 2, 3
_KINDS = {_UNSIGNED: "unsigned integers", _SIGNED: "signed integers", _FLOAT: "floats"}
_BAND_BY_BAND = 2
_MOST_BANDS = 16
_PICK_BANDS = "Save the one or three bands that you need"

# Pillow knows this layout only in the other byte order. In neither does it invert the values.
TiffImagePlugin.OPEN_INFO.setdefault((b"MM", 0, (1,), 1, (16,), ()), ("I;16B", "I;16B"))


def tags_of(image: Image.Image) -> Tags:
    """Empty for other formats."""
    return getattr(image, "tag_v2", {})


def _first(tags: Tags, tag: int, default: int) -> int:
    value = tags.get(tag, default)
    return value[0] if isinstance(value, tuple) else value


def bits(tags: Tags) -> int:
    return _first(tags, Base.BitsPerSample, 1)


def bands(tags: Tags) -> int:
    return _first(tags, Base.SamplesPerPixel, 1)


def is_signed(tags: Tags) -> bool:
    return _first(tags, Base.SampleFormat, _UNSIGNED) == _SIGNED


def is_negative(tags: Tags) -> bool:
    """Whether 0 is white, in a depth that Pillow leaves as it is stored."""
    return tags.get(Base.PhotometricInterpretation) == _WHITE_IS_ZERO and bits(tags) > 8


def stored_values(image: Image.Image) -> np.ndarray:
    """A grey image's numbers. Pillow always takes 8 bits as unsigned, and 32 as signed."""
    values, tags = np.asarray(image), tags_of(image)
    if (bits(tags), is_signed(tags)) == (8, True):
        return values.view(np.int8)
    return values.view(np.uint32) if bits(tags) == 32 and _is_unsigned(tags) else values


def _is_unsigned(tags: Tags) -> bool:
    return _first(tags, Base.SampleFormat, _UNSIGNED) == _UNSIGNED


def _layout(tags: Tags) -> str:
    kind = _KINDS.get(_first(tags, Base.SampleFormat, _UNSIGNED), "complex or untyped numbers")
    return f"{bands(tags)} band{'s' * (bands(tags) != 1)} of {bits(tags)}-bit {kind}"


def _untagged_bands(tags: Tags) -> bool:
    """Several bands, of which the tags make neither a colour nor an alpha."""
    grey = tags.get(Base.PhotometricInterpretation) in (_WHITE_IS_ZERO, _BLACK_IS_ZERO)
    return grey and bands(tags) > 1 + bool(_first(tags, Base.ExtraSamples, 0))


def why_misread(image: Image.Image) -> str | None:
    """Why the pixels that Pillow would give are not the picture, if they are not."""
    if not (tags := tags_of(image)):
        return None
    if _untagged_bands(tags):
        return f"it is a TIFF with {_layout(tags)} that are not tagged as RGB. {_PICK_BANDS}"
    # tifffile and scikit-image write an array (H, W, 5) as H pages of W × 5.
    shape = re.match(r'\{"shape": \[(\d+), (\d+), (\d+)\]', str(tags.get(Base.ImageDescription)))
    if (
        shape
        and bands(tags) == 1
        and int(shape[3]) <= _MOST_BANDS < min(map(int, shape.groups()[:2]))
    ):
        return f"it is a TIFF of an array with {shape[3]} bands. {_PICK_BANDS}"
    compressed = tags.get(Base.Compression, 1) != 1
    big_endian = getattr(tags, "prefix", None) == b"MM"
    if tags.get(Base.PlanarConfiguration) == _BAND_BY_BAND:
        decodable = compressed or bits(tags) <= 8 or (bits(tags) == 32 and not big_endian)
        alpha = _first(tags, Base.ExtraSamples, 0)
        if not decodable or (alpha and bands(tags) != 4):
            return (
                f"it is a TIFF with {_layout(tags)}, stored band by band. Save it with the planar "
                "configuration 'contiguous'"
            )
    if image.mode in ("I", "F") and compressed and big_endian:
        return f"it is a compressed big-endian TIFF with {_layout(tags)}. Save it as little-endian"
    untagged = tags.get(Base.PhotometricInterpretation) == _RGB and Base.ExtraSamples not in tags
    if image.mode == "RGBA" and untagged and np.asarray(image)[..., 3].min() < 255:
        return (
            "its fourth band is not tagged as alpha, so it may be infrared or depth as well as "
            f"transparency. {_PICK_BANDS}"
        )
    return None


def why_unopened(file: IO[bytes]) -> str | None:
    """What a TIFF that Pillow cannot open holds. None if it is no TIFF, or is damaged."""
    try:
        file.seek(0)
        header = file.read(8)
        header += file.read(8) if b"+" in header[2:4] else b""  # BigTIFF
        tags = TiffImagePlugin.ImageFileDirectory_v2(header)
        if (start := tags.next) >= file.seek(0, io.SEEK_END):
            return None
        file.seek(start)
        tags.load(file)
        if Base.BitsPerSample not in tags:
            return None
        return (
            f"it is a TIFF with {_layout(tags)}, in a layout that cannot be read. Save one band "
            "as uint8, uint16 or float32, or three as RGB in uint8, or put the images in an npz"
        )
    except (SyntaxError, ValueError, TypeError, OSError, struct.error):
        return None
