import io
import struct
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageOps

from uqbench.inputs.images import conversion
from uqbench.inputs.images.conversion import UnreadableImage, conform, conform_arrays, read_image
from uqbench.inputs.images.geometry import Geometry


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)


def saved(tmp_path, image, name, height, width, **options):
    image.save(tmp_path / name, **options)
    return read_image(tmp_path / name, Geometry(height=height, width=width, channels=3))


@pytest.mark.parametrize("name", ["a.png", "a.tiff", "a.pgm"])
def test_sixteen_bits_are_rounded(tmp_path, name):
    image = Image.fromarray(np.array([[0, 256, 32768, 65535]], np.uint16))
    assert saved(tmp_path, image, name, 1, 4)[0].T.tolist() == [[0, 1, 128, 255]] * 3


def test_floats_run_from_zero_to_one(tmp_path):
    values = np.array([[0, 0.2, 1]], np.float32)
    assert saved(tmp_path, Image.fromarray(values), "a.tif", 1, 3)[0, :, 0].tolist() == [0, 51, 255]
    with pytest.raises(UnreadableImage, match="from 0 to 9"):
        saved(tmp_path, Image.fromarray(values * 9), "a.tif", 1, 3)


def test_exif_orientation_six_is_turned_clockwise(tmp_path):
    stored = np.zeros((16, 32), np.uint8)
    stored[:, :16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = saved(tmp_path, Image.fromarray(stored), "a.jpg", 32, 16, exif=exif)
    assert upright[:16].min() > 250
    assert upright[16:].max() < 5


def test_cmyk_becomes_rgb(tmp_path):
    red = saved(tmp_path, Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "a.jpg", 8, 8)
    np.testing.assert_allclose(red[4, 4], [255, 0, 0], atol=2)


def test_transparency_becomes_white(tmp_path):
    rgba = Image.fromarray(np.array([[[9, 9, 9, 0], [0, 0, 255, 51], [1, 2, 3, 255]]], np.uint8))
    expected = [[255, 255, 255], [204, 204, 255], [1, 2, 3]]
    assert saved(tmp_path, rgba, "a.png", 1, 3)[0].tolist() == expected
    assert saved(tmp_path, Image.new("P", (1, 1)), "a.gif", 1, 1, transparency=0).min() == 255
    assert saved(tmp_path, Image.new("LA", (1, 1)), "a.png", 1, 1).min() == 255


@pytest.mark.parametrize("source", [(37, 91), (90, 41), (32, 32), (9, 14)])
@pytest.mark.parametrize("target", [(32, 32), (24, 40)])
@pytest.mark.parametrize("fraction", [0.875, 0.95, 1.0, 1.15])
@pytest.mark.parametrize("mode", ["crop", "squash"])
def test_resizing_equals_timms_transform(source, target, fraction, mode):
    from timm.data import create_transform

    image = Image.fromarray(noise(*source, 3))
    options = {"interpolation": "bicubic"}
    theirs = create_transform(
        (3, *target), crop_pct=fraction, crop_mode=mode, normalize=False, **options
    )(image)
    geometry = Geometry(
        height=target[0],
        width=target[1],
        channels=3,
        crop_fraction=fraction,
        resize=mode,
        **options,
    )
    np.testing.assert_array_equal(conform(image, geometry), theirs.permute(1, 2, 0))


@pytest.mark.parametrize(
    "source", [(375, 500), (500, 333), (28, 28), (64, 64), (257, 259), (90, 41)]
)
@pytest.mark.parametrize(("resized", "kept"), [(32, 32), (256, 224)])
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK", "P"])
def test_resizing_equals_openoods_transform(source, resized, kept, mode):
    from torchvision.transforms import CenterCrop, Resize

    image = Image.fromarray(noise(*source, 3)).convert(mode)
    theirs = CenterCrop(kept)(Resize(resized)(image.convert("RGB")))
    geometry = Geometry(height=kept, width=kept, channels=3, crop_fraction=kept / resized)
    np.testing.assert_array_equal(conform(image, geometry), theirs)


def test_squashing_and_padding_keep_the_whole_image():
    image = Image.fromarray(np.array([[10, 20, 30, 40]] * 2, np.uint8))

    def resized(mode):
        return conform(image, Geometry(height=4, width=4, channels=1, resize=mode))[..., 0].tolist()

    assert resized("squash") == [[10, 20, 30, 40]] * 4
    assert resized("pad") == [[0] * 4, [10, 20, 30, 40], [10, 20, 30, 40], [0] * 4]


def test_a_thin_strip_gives_its_centre():
    strip = np.zeros((1, 200_000), np.uint8)
    strip[:, 99_990:100_010] = 77
    assert (
        conform(Image.fromarray(strip), Geometry(height=224, width=224, channels=3)) == 77
    ).all()


def test_too_many_pixels_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(conversion, "MAX_PIXELS", 63)
    with pytest.raises(UnreadableImage, match="limit"):
        saved(tmp_path, Image.new("L", (8, 8)), "a.png", 8, 8)


@pytest.mark.parametrize("shape", [(40, 8, 8), (40, 9, 7, 3)])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("big", [False, True])
def test_arrays_get_the_values_of_single_images(shape, channels, big, monkeypatch):
    if big:
        monkeypatch.setattr(conversion, "IN_MEMORY_BYTES", 0)
    geometry = Geometry(height=8, width=8, channels=channels, crop_fraction=0.8)
    result = conform_arrays([noise(*shape)], geometry)
    assert isinstance(result, np.memmap) == big
    expected = [conform(Image.fromarray(pixels), geometry) for pixels in noise(*shape)]
    np.testing.assert_array_equal(result, expected)


def test_an_array_that_fits_is_not_copied():
    array = noise(3, 8, 8)
    geometry = Geometry(height=8, width=8, channels=1)
    assert np.shares_memory(conform_arrays([array], geometry), array)


def test_an_open_file_gives_the_pixels_of_its_path_and_stays_open(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 6, 3), "u1")
    geometry = Geometry(height=4, width=6, channels=3)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    assert np.array_equal(conversion.read_image(file, geometry), pixels)
    assert not file.closed
    stream = SimpleNamespace(read=file.getvalue)  # as a socket's, which cannot seek
    assert np.array_equal(conversion.read_image(stream, geometry), pixels)
    for bad, cause in ((io.BytesIO(), "empty"), (io.StringIO("a"), "'rb'")):
        with pytest.raises(conversion.UnreadableImage, match=cause):
            conversion.read_image(bad, geometry)


def exif_of(*entries):
    """Each entry is a tag, a type, a count and four bytes."""
    tags = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(entries)) + tags + bytes(4)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize(
    "entries",
    [
        [(0x0112, 3, 1, b"\6"), (0x011A, 2, 3, b"72")],  # a resolution as text
        [(0x010F, 11, 1, b"\0\0\x80?"), (0x0112, 3, 1, b"\6")],  # a maker as a float
        [(0x0112, 3, 1, b"\6"), (0x8825, 2, 3, b"no")],  # GPS as text
        [(0x0112, 2, 2, b"6")],
        [(0x0112, 1, 1, b"\6")],
    ],
)
def test_exif_tags_of_the_wrong_type_leave_the_image_upright(tmp_path, name, entries):
    stored = np.zeros((16, 32), np.uint8)
    stored[:, :16] = 255
    upright = saved(tmp_path, Image.fromarray(stored), name, 32, 16, exif=exif_of(*entries))
    assert upright[:14].min() > 240
    assert upright[18:].max() < 15


@pytest.mark.parametrize("number", range(10))
def test_every_orientation_equals_pillows(tmp_path, number):
    exif = exif_of((0x0112, 3, 1, bytes([number])))
    ours = saved(tmp_path, Image.fromarray(noise(5, 5, 3)), "a.png", 5, 5, exif=exif)
    with Image.open(tmp_path / "a.png") as image:
        np.testing.assert_array_equal(ours, ImageOps.exif_transpose(image))


def test_exif_that_is_garbage_is_ignored(tmp_path):
    pixels = noise(4, 4, 3)
    read = saved(tmp_path, Image.fromarray(pixels), "a.png", 4, 4, exif=b"Exif\0\0garbage!")
    np.testing.assert_array_equal(read, pixels)


def test_a_png_with_a_large_colour_profile_is_read(tmp_path):
    pixels = noise(4, 4, 3)
    read = saved(tmp_path, Image.fromarray(pixels), "a.png", 4, 4, icc_profile=bytes(2 * 2**20))
    np.testing.assert_array_equal(read, pixels)


@pytest.mark.parametrize(
    ("dtype", "step"), [("<u2", 257), (">u2", 257), ("i4", 1), ("u8", 1), ("f2", 1 / 255)]
)
def test_an_arrays_type_sets_its_scale(dtype, step):
    array = (np.array([[[0, 51, 255]]]) * step).astype(dtype)
    result = conform_arrays([array], Geometry(height=1, width=3, channels=1))
    assert (result.dtype, result.ravel().tolist()) == (np.uint8, [0, 51, 255])


def test_a_value_range_scales_arrays_alike_and_leaves_eight_bits_alone():
    geometry = Geometry(height=1, width=2, channels=1, value_range=(7000, 9000))
    frames = np.array([[[7000, 7400]], [[7400, 9000]], [[0, 60_000]]], "u2")
    assert conform_arrays([frames], geometry).ravel().tolist() == [0, 51, 51, 255, 0, 255]
    assert conform_arrays([np.array([[[3, 200]]], "u1")], geometry).ravel().tolist() == [3, 200]


def test_a_fourth_channel_is_transparency_only_if_it_looks_so():
    geometry, pixels = Geometry(height=8, width=8, channels=3), noise(8, 8, 4)
    for fourth in (pixels[..., 3], np.zeros((8, 8), "u1")):
        with pytest.raises(UnreadableImage, match="fourth channel"):
            conversion.conform_pixels(np.dstack([pixels[..., :3], fourth]), geometry)
    pixels[:4, :, 3], pixels[4:, :, 3] = 0, 255
    result = conversion.conform_pixels(pixels, geometry)
    assert (result[:4].min(), result[4:].tolist()) == (255, pixels[4:, :, :3].tolist())


def test_a_geometry_without_a_value_range_is_dumped_as_in_stored_runs():
    assert Geometry(height=1, width=2, channels=3).model_dump_json() == (
        '{"height":1,"width":2,"channels":3,"resize":"crop","crop_fraction":1.0,'
        '"interpolation":"bilinear"}'
    )
