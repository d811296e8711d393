"""Which sets of preprocessed images are refused beside each other, on scikit-learn's photos."""

from itertools import permutations

import numpy as np
import pytest
import torch
from sklearn.datasets import load_sample_images
from torch.nn import functional

from uqbench.inputs.tensors.scales import Scales

MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
PREPROCESSING = {
    "0 to 1": lambda x: x,
    "0 to 255": lambda x: 255 * x,
    "ImageNet's": lambda x: (x - MEAN) / DEVIATION,
    "-1 to 1": lambda x: 2 * x - 1,
}


@pytest.fixture(scope="module", params=["8-bit", "resized"])
def photos(request):
    """Patches of a temple, and of a flower."""
    whole = torch.tensor(np.stack(load_sample_images().images)).permute(0, 3, 1, 2) / 255
    whole = (
        whole if request.param == "8-bit" else functional.interpolate(whole, 300, mode="bilinear")
    )
    return functional.unfold(whole, 32, stride=32).mT.reshape(2, -1, 3, 32, 32)


def scale(images):
    scales = Scales()
    for batch in images.split(64):
        scales.add(batch)
    return scales.found()[""]


def in_8_bits(images):
    return (255 * images.clamp(0, 1)).round() / 255


@pytest.mark.parametrize("name", PREPROCESSING)
def test_far_data_with_the_same_preprocessing_is_never_refused(photos, name):
    generator, flower = torch.Generator().manual_seed(0), photos[1]
    uniform, gaussian = (f(flower.shape, generator=generator) for f in (torch.rand, torch.randn))
    far = {
        "uniform": uniform,
        "gaussian": (0.5 + gaussian).clamp(0, 1),
        "unclipped": flower + 0.3 * gaussian,
        "binary": uniform.round(),
        "black and white": uniform[:, :1, :1, :1].round().expand_as(flower),
        "light colours": (0.5 + uniform[..., :1, :1] / 2).expand_as(flower),
        "dark": flower / 20,
        "nearly black": in_8_bits(flower / 250),
        "washed out": 0.6 + 0.4 * flower,
        "washed out in 8 bits": in_8_bits(0.5 + photos[0] / 2),
    } | {f"patch {at}": flower[at : at + 1] for at in range(0, len(flower), 9)}
    ready = PREPROCESSING[name]
    fitted = scale(ready(photos[0]))
    assert [key for key, images in far.items() if scale(ready(images)).contradicts(fitted)] == []


@pytest.mark.parametrize(
    ("ours", "theirs"), [x for x in permutations(PREPROCESSING, 2) if "0 to" in " ".join(x)]
)
def test_a_missing_division_or_normalisation_is_found(photos, ours, theirs):
    fitted = scale(PREPROCESSING[ours](photos[0]))
    assert scale(PREPROCESSING[theirs](photos.flatten(0, 1)[1::2])).contradicts(fitted)


def test_pixels_that_are_darker_than_black_are_found(photos):
    fitted = scale(2 * in_8_bits(photos[0]) - 1)
    assert scale(PREPROCESSING["ImageNet's"](in_8_bits(photos[1]))).contradicts(fitted)
    assert scale(2 * 255 * in_8_bits(photos[1]) - 1).contradicts(fitted)
