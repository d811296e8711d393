import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

from uqbench.inputs.images.corruptions import CORRUPTIONS, SEVERITIES, Corrupted

PHOTO = Image.fromarray(load_sample_image("china.jpg"))


def copies(size, mode="RGB"):
    return np.stack([np.atleast_3d(PHOTO.convert(mode).resize(size))] * 3)


@pytest.mark.parametrize("kind", CORRUPTIONS)
@pytest.mark.parametrize(("size", "mode"), [((28, 28), "L"), ((32, 32), "RGB"), ((150, 97), "RGB")])
def test_each_severity_does_more_damage_than_the_last(kind, size, mode):
    images = copies(size, mode)
    damaged = [Corrupted(images, kind, severity)[np.arange(3)] for severity in SEVERITIES]
    assert {(each.shape, each.dtype) for each in damaged} == {(images.shape, images.dtype)}
    errors = [np.square(each - images.astype(float)).mean() for each in damaged]
    assert np.all(np.diff([0, *errors]) > 0)
    np.testing.assert_array_equal(images, copies(size, mode))


@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_an_image_is_damaged_alike_in_any_batch(kind):
    images = np.random.default_rng(0).integers(0, 256, (6, 16, 16, 3), np.uint8)
    whole, part = (Corrupted(images, kind, 3)[np.array(rows)] for rows in (range(6), [4, 1]))
    np.testing.assert_array_equal(part, whole[[4, 1]])


@pytest.mark.parametrize("kind", CORRUPTIONS)
@pytest.mark.parametrize("size", [(1, 1), (2, 9)])
def test_the_smallest_images_keep_their_shape(kind, size):
    assert Corrupted(images := copies(size), kind, 5)[np.arange(3)].shape == images.shape


def test_noise_has_its_deviation_and_differs_between_images():
    grey = np.full((2, 64, 64, 3), 128, np.uint8)
    first, second = Corrupted(grey, "gaussian-noise", 3)[np.arange(2)].reshape(2, -1)
    assert first.std() == pytest.approx(0.08 * 255, rel=0.03)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.05
