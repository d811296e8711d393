import numpy as np
from sklearn.datasets import load_sample_images
from uqbench.datasets.photo_patches import PhotoPatches


def test_the_patches_repeat_and_have_each_photographs_colours():
    patches = PhotoPatches().load("train").inputs
    assert patches.shape == (4000, 8, 8, 3) and patches.dtype == np.uint8
    assert np.array_equal(patches, PhotoPatches().load("train").inputs)
    assert len(np.unique(patches, axis=0)) > 3900
    for half, photograph in zip(np.split(patches, 2), load_sample_images().images, strict=True):
        # Patches cover the middle more often than the edges.
        middle = photograph[30:-30, 30:-30].mean(axis=(0, 1))
        np.testing.assert_allclose(half.mean(axis=(0, 1, 2)), middle, atol=20)
