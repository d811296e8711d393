import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from uqbench.inputs.images.conversion import UnreadableImage, conform, read_image
from uqbench.inputs.images.geometry import Geometry
from uqbench.inputs.kinds import open_user_data

LEVELS = np.array([[0, 51, 102, 255]])
WHITE_IS_ZERO, RGB = {262: 0}, {262: 2}


def tiff(values, tags=None, order="<", packed=None):
    """One strip, written from the specification, since Pillow writes few of these layouts."""
    values = np.atleast_3d(values)
    height, width, bands = values.shape
    body = packed or values.astype(values.dtype.newbyteorder(order)).tobytes()
    body = zlib.compress(body) if (tags or {}).get(259) == 8 else body
    kind = " uif".index(values.dtype.kind)
    plain = {256: width, 257: height, 258: 8 * values.itemsize, 262: 1, 277: bands, 339: kind}
    tags = plain | {273: 8, 279: len(body)} | (tags or {})
    entries = []
    for tag, value in sorted(tags.items()):
        shorts = np.atleast_1d(value).astype(f"{order}u2")
        entries.append(struct.pack(f"{order}HHI4s", tag, 3, len(shorts), shorts.tobytes()))
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    count = struct.pack(f"{order}H", len(entries))
    return io.BytesIO(header + body + count + b"".join(entries) + bytes(4))


def read(file, value_range=None):
    return read_image(file, Geometry(height=1, width=4, channels=3, value_range=value_range))


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(("dtype", "step"), [("u1", 1), ("u2", 257), ("f4", 1 / 255)])
def test_white_is_zero_gives_the_picture_and_not_its_negative(dtype, step, order):
    file = tiff((LEVELS * step).astype(dtype), WHITE_IS_ZERO, order)
    assert read(file)[0, :, 0].tolist() == [255, 204, 153, 0]
    handed = conform(Image.open(file), Geometry(height=1, width=4, channels=1))
    assert handed.ravel().tolist() == [255, 204, 153, 0]


@pytest.mark.parametrize(
    ("dtype", "black", "step"),
    [
        ("i1", -128, 1),
        ("u2", 7000, 8),
        ("i2", -1000, 4),
        ("u4", 0, 16_843_009),
        ("i4", 0, 1),
        ("i4", -(10**9), 5_000_000),
        ("f4", 20, 0.125),
    ],
)
def test_every_type_is_read_in_a_given_range(dtype, black, step):
    file = tiff((black + LEVELS * step).astype(dtype))
    assert read(file, (black, black + 255 * step))[..., 0].tolist() == LEVELS.tolist()


def test_twelve_bits_run_to_4095():
    file = tiff(LEVELS.astype("u2"), {258: 12}, packed=bytes.fromhex("000333666fff"))
    assert read(file)[..., 0].tolist() == LEVELS.tolist()


def test_thirty_two_bits_that_hold_sixteen_are_read_as_sixteen():
    assert read(tiff((LEVELS * 257).astype("i4")))[..., 0].tolist() == LEVELS.tolist()


def bands(count, dtype="u1"):
    return np.dstack([LEVELS if band < 3 else LEVELS // 2 for band in range(count)]).astype(dtype)


@pytest.mark.parametrize(
    ("file", "reason"),
    [
        (tiff(LEVELS.astype("i4")), "reach only 255.*--value-range"),
        (tiff(LEVELS.astype("u4")), "reach only 255"),
        (tiff(LEVELS.astype("i2")), "reach only 255"),
        (tiff((LEVELS * 16_843_009).astype("u4")), r"from 0 to 4.29497e\+09.*--value-range"),
        (tiff((LEVELS - 128).astype("i1")), "from -128 to 127"),
        (tiff(np.array([[0, 1, np.nan, 0]], "f4")), "NaN"),
        (tiff(LEVELS / 255), "1 band of 64-bit floats"),
        (tiff(bands(3, "f4"), RGB), "3 bands of 32-bit floats"),
        (tiff(bands(4), RGB), "fourth band is not tagged as alpha"),
        (tiff(bands(4, "u2"), RGB), "fourth band is not tagged as alpha"),
        (tiff(bands(5)), "5 bands of 8-bit"),
        (tiff(bands(13, "u2")), "13 bands of 16-bit"),
        (tiff(bands(2), {338: 0}), "2 bands of 8-bit.*not tagged as RGB"),
        (tiff(bands(3, "u2"), RGB | {284: 2}), "band by band"),
        (tiff((LEVELS / 255).astype("f4"), {259: 8}, ">"), "compressed big-endian"),
    ],
)
def test_what_would_be_misread_is_refused_for_its_reason(file, reason):
    with pytest.raises(UnreadableImage, match=reason):
        read(file)


def test_an_array_of_five_bands_saved_as_pages_is_refused():
    Image.new("L", (5, 40)).save(file := io.BytesIO(), "TIFF", description='{"shape": [30, 40, 5]}')
    with pytest.raises(UnreadableImage, match="5 bands"):
        read(file)


def test_only_a_band_tagged_as_alpha_is_transparency():
    assert read(tiff(bands(4), RGB | {338: 2}))[0, 0].tolist() == [255] * 3
    assert read(tiff(bands(4), RGB | {338: 0})).tolist() == bands(3).tolist()
    opaque = np.dstack([bands(3), np.full((1, 4), 255, "u1")])
    assert read(tiff(opaque, RGB)).tolist() == bands(3).tolist()


def test_unread_bands_and_pages_are_named(tmp_path):
    (tmp_path / "a.tif").write_bytes(tiff(bands(5), RGB | {338: (0, 0)}).getvalue())
    page = Image.new("L", (4, 4))
    page.save(tmp_path / "b.tif", save_all=True, append_images=[page])
    first, second = sorted(open_user_data(tmp_path, labelled=False).survey().left_out)
    assert "a.tif with 5 bands, of which only the first 3" in first
    assert "b.tif with several pages" in second


def test_sixteen_bit_colour_is_read_but_takes_no_range():
    file = tiff(bands(3, "u2") * 257, RGB)
    assert read(file).tolist() == bands(3).tolist()
    with pytest.raises(UnreadableImage, match="16-bit colour"):
        read(file, (0, 4095))


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_tiff_is_turned_once(dtype):
    column = (LEVELS.T * (np.iinfo(dtype).max // 255)).astype(dtype)
    assert read(tiff(column, {274: 6}))[0, :, 0].tolist() == [255, 102, 51, 0]
