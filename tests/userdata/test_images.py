import numpy as np
import pytest
from PIL import Image

from uqbench.data.preprocessing import Geometry
from uqbench.userdata import images
from uqbench.userdata.images import UnreadableImage, conform, conform_array, read_image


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
    monkeypatch.setattr(images, "MAX_PIXELS", 63)
    with pytest.raises(UnreadableImage, match="limit"):
        saved(tmp_path, Image.new("L", (8, 8)), "a.png", 8, 8)


@pytest.mark.parametrize("shape", [(40, 8, 8), (40, 9, 7, 3)])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("big", [False, True])
def test_arrays_get_the_values_of_single_images(shape, channels, big, monkeypatch):
    if big:
        monkeypatch.setattr(images, "IN_MEMORY_BYTES", 0)
    geometry = Geometry(height=8, width=8, channels=channels, crop_fraction=0.8)
    result = conform_array(noise(*shape), geometry)
    assert isinstance(result, np.memmap) == big
    expected = [conform(Image.fromarray(pixels), geometry) for pixels in noise(*shape)]
    np.testing.assert_array_equal(result, expected)


def test_an_array_that_fits_is_not_copied():
    array = noise(3, 8, 8)
    assert np.shares_memory(conform_array(array, Geometry(height=8, width=8, channels=1)), array)
