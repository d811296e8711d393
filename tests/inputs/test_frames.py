"""The check for dead frames, on drawn scenes and on the photographs that scikit-learn carries."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter
from sklearn.datasets import load_sample_images

from uqbench.inputs.images import frames
from uqbench.inputs.images.conversion import conform
from uqbench.inputs.images.dead_frames import dead_frames, scene
from uqbench.inputs.images.frames import frame_statistics, learn_limits
from uqbench.inputs.images.geometry import Geometry
from uqbench.inputs.images.kind import Images
from uqbench.inputs.subset import Subset
from uqbench.interface.dataset import Data

SQUARE = Geometry(height=48, width=48, channels=3)


def stored(images, geometry):
    return np.stack([conform(image, geometry) for image in images])


def learnt(images, geometry=SQUARE, labels=None):
    labels = np.zeros(len(images), int) if labels is None else np.array(labels)
    data = Data(stored(images, geometry), labels)
    return learn_limits(Subset.whole("train", data, labelled=True), geometry)


def faults(limits, images, geometry=SQUARE):
    kind = Images(geometry=geometry, mean=(0.4,), deviation=(0.3,))
    inputs = kind.normaliser("cpu")(torch.from_numpy(stored(images, geometry)))
    found = kind.faults(inputs, limits)
    return [next((name for name, has in found if has[at]), "") for at in range(len(inputs))]


def scenes(count, size=(64, 48), seed=0):
    random = np.random.default_rng(seed)
    return [scene(size, random) for _ in range(count)]


@pytest.mark.parametrize(
    "geometry",
    [
        SQUARE,
        Geometry(height=64, width=64, channels=3, resize="pad"),
        Geometry(height=28, width=40, channels=1, resize="squash"),
    ],
    ids=lambda geometry: geometry.resize,
)
def test_dead_frames_are_named_and_photographs_pass(geometry):
    limits = learnt(scenes(40), geometry)
    photos = [Image.fromarray(each) for each in load_sample_images().images]
    assert set(faults(limits, [*scenes(60, seed=1), *photos], geometry)) == {""}
    found = {kind: faults(limits, own, geometry) for kind, own in dead_frames(48, 64).items()}
    assert [kind for kind in found if "" in found[kind]] == []
    assert found["black"] == found["flat colour"] == ["blank"] * 2
    assert found["white"] == found["overexposed"] == ["saturated"] * 2
    assert (found["uniform noise"][0], found["blurred"]) == ("noise", ["blurred"] * 2)
    blurred = [photo.filter(ImageFilter.GaussianBlur(25)) for photo in photos]
    ramp = Image.linear_gradient("L")
    assert faults(limits, [*blurred, ramp], geometry) == ["blurred"] * 3


def test_the_bars_of_padding_are_no_part_of_the_picture():
    pixels = torch.from_numpy(np.array(scenes(1, (64, 32))[0])).permute(2, 0, 1)[None]
    alone = frame_statistics(pixels, Geometry(height=32, width=64, channels=3))
    wide = torch.nn.functional.pad(pixels, (16, 16))
    found = frame_statistics(wide, Geometry(height=32, width=96, channels=3, resize="pad"))
    for name in ("unclipped", "contrast", "correlation"):
        assert found[name].item() == pytest.approx(alone[name].item(), 1e-4)


def test_a_few_dead_training_frames_do_not_open_the_check():
    dead = [frame for own in dead_frames(48, 48).values() for frame in own[:1]]
    limits = learnt([*scenes(150), *dead])
    assert (limits.sampled, limits.failed) == (160, 10)
    assert "" not in faults(limits, dead)


@pytest.mark.parametrize(
    "style",
    [
        lambda image: image.point(lambda value: value // 40),
        lambda image: image.resize((8, 8)).resize((48, 48)),
        lambda image: image.resize((12, 12)).crop((-18, -18, 30, 30)).point(lambda x: 255 - x),
    ],
    ids=["dark", "blown up", "small on white"],
)
def test_what_is_usual_in_training_passes(style):
    new = [*map(style, scenes(50, seed=1))]
    assert sum(map(bool, faults(learnt(scenes(60)), new))) > 25
    limits = learnt([*map(style, scenes(60))])
    assert set(faults(limits, new)) == {""}
    assert "" not in faults(limits, [Image.new("L", (9, 9), level) for level in (0, 99, 255)])


def test_a_rare_class_that_looks_blank_is_not_dead():
    empty = [Image.new("RGB", (48, 48), (level, 90, 90)) for level in range(90, 96)]
    images = [*scenes(150), *empty]
    assert faults(learnt(images), empty) == ["blank"] * 6
    assert faults(learnt(images, labels=[0] * 150 + [1] * 6), empty) == [""] * 6


def test_only_a_bounded_sample_is_read(monkeypatch):
    monkeypatch.setattr(frames, "SAMPLE", 20)
    assert learnt(scenes(30)).sampled == 20
    assert learnt(scenes(3), Geometry(height=7, width=7, channels=3)) is None


def test_images_that_all_look_like_noise_are_not_lost_to_chance():
    grain = np.random.default_rng(0).integers(0, 256, (1030, 16, 16, 3), np.uint8)
    geometry, images = Geometry(height=16, width=16, channels=3), [*map(Image.fromarray, grain)]
    assert set(faults(learnt(images[:30], geometry), images[30:], geometry)) == {""}
