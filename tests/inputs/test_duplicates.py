import numpy as np
import pytest
from PIL import Image
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score

from uqbench.inputs.duplicates import likeness
from uqbench.inputs.images.geometry import Geometry
from uqbench.inputs.images.kind import Images
from uqbench.inputs.kinds import open_user_data
from uqbench.inputs.rows.kind import Rows
from uqbench.inputs.sketches import stored_sketches
from uqbench.inputs.subset import Subset
from uqbench.interface.dataset import Data

RANDOM = np.random.default_rng(0)
IMAGES = Images(geometry=Geometry(height=32, width=32, channels=3))


def groups(inputs, labels=None):
    subset = Subset.whole("data", Data(inputs, labels), labelled=True)
    return likeness(IMAGES if inputs.ndim == 4 else Rows(), [subset])[0].near


def scenes(count, side=56, detail=8):
    coarse = np.random.default_rng(1).integers(0, 256, (count, detail, detail, 3), "u1")
    return np.stack([Image.fromarray(each).resize((side, side)) for each in coarse])


def frames(photos, shots):
    """Each moved by up to 2 pixels, with other noise and exposure."""
    random = np.random.default_rng(2)
    places = random.integers(2, 7, (len(shots), 2))
    moved = np.stack(
        [photos[at, y : y + 48, x : x + 48] for at, (y, x) in zip(shots, places, strict=True)]
    )
    exposure = random.uniform(0.9, 1, (len(shots), 1, 1, 1))
    return (moved * exposure + random.normal(0, 3, moved.shape)).clip(0, 255).astype("u1")


@pytest.mark.parametrize(("count", "length"), [(75, 2), (75, 20), (12, 6), (16, 100), (900, 3)])
def test_bursts_are_found(count, length):
    shots = RANDOM.permutation(np.arange(count).repeat(length))
    assert adjusted_rand_score(shots, groups(frames(scenes(count), shots))) > 0.97


@pytest.mark.parametrize("detail", [2, 28])
def test_bursts_of_smooth_and_of_grainy_images_are_found(detail):
    shots = np.arange(75).repeat(3)
    assert adjusted_rand_score(shots, groups(frames(scenes(75, detail=detail), shots))) > 0.95


@pytest.mark.parametrize("detail", [2, 8])
def test_a_class_may_be_just_three_bursts(detail):
    shots = np.arange(12).repeat(10)
    found = groups(frames(scenes(12, detail=detail), shots), shots % 4)
    assert adjusted_rand_score(shots, found) > 0.95


def test_one_burst_among_many_photos_is_found_and_nothing_else():
    shots = np.r_[np.arange(400), 7, 7]
    assert adjusted_rand_score(shots, groups(frames(scenes(400), shots))) == 1


@pytest.mark.parametrize("length", [1, 4])
def test_parts_under_a_fixed_camera_are_not_one_burst(length):
    parts = np.tile(scenes(1, 32), (200, 1, 1, 1))
    parts[:, 10:22, 10:22] = 0.8 * parts[:, 10:22, 10:22] + 0.2 * scenes(200, 12)
    shots = np.arange(200).repeat(length)
    seen = (parts[shots] + RANDOM.normal(0, 1, parts[shots].shape)).clip(0, 255).astype("u1")
    assert np.corrcoef(seen[::length][:20].reshape(20, -1)).min() > 0.99
    assert adjusted_rand_score(shots, groups(seen)) > 0.97


@pytest.mark.parametrize("pattern", ["squares", "stripes", "dents"])
def test_no_chain_of_neighbours_swallows_a_class(pattern):
    random, labels, (down, across) = (
        np.random.default_rng(0),
        np.arange(300) % 3,
        np.mgrid[:32, :32],
    )
    images = random.normal(60, 5, (300, 32, 32, 3))
    for image, label, (y, x) in zip(images, labels, random.integers(6, 20, (300, 2)), strict=True):
        if pattern == "squares":
            image[y : y + 12, x : x + 12, label] = 255
        elif pattern == "stripes":
            image += (
                40 * np.sin([down, across, down + across][label] + random.uniform(0, 7))[..., None]
            )
        else:
            image[np.hypot(down - 16, across - 16) < 12] += 120
            image[y : y + 2 * label, x : x + 4] = 10
    assert np.bincount(groups(images.astype("u1"), labels)).max() <= 50


def test_images_of_one_colour_repeat_by_chance():
    flat = np.zeros((200, 8, 8, 3), "u1") + RANDOM.integers(0, 4, (200, 1, 1, 3), "u1")
    assert len(set(groups(flat))) == 200


def test_files_get_the_sketches_of_their_pixels_while_they_are_decoded(tmp_path):
    for number, pixels in enumerate(scenes(5)):
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
    (tmp_path / "2.png").write_text("no image")
    data = open_user_data(tmp_path, labelled=False, skip_bad=True).load("test", IMAGES)
    assert np.array_equal(data.sketches, stored_sketches(data.inputs)) and len(data.inputs) == 4


@pytest.mark.parametrize(("width", "noise"), [(1, 0), (2, 0), (4, 1e-3), (16, 0.05), (600, 0.1)])
def test_repeated_rows_are_found(width, noise):
    copies = np.arange(150).repeat(RANDOM.integers(1, 21, 150))
    rows = RANDOM.normal(size=(150, width))[copies] + RANDOM.normal(0, noise, (len(copies), width))
    assert adjusted_rand_score(copies, groups(rows * RANDOM.uniform(1, 1000, width))) > 0.97


@pytest.mark.parametrize(
    "levels", [(100, 100, 100, 100), (2,) * 30, (3, 3, 10**5), (5,) * 5, (2,) * 12]
)
def test_repeated_rows_of_whole_numbers_are_found_where_many_are_possible(levels):
    rows = RANDOM.integers(0, levels, (200, len(levels))).astype(float).repeat(4, axis=0)
    assert adjusted_rand_score(np.arange(200).repeat(4), groups(rows)) > 0.9


def one_hot(count, *levels):
    return np.hstack([np.eye(each)[RANDOM.integers(0, each, count)] for each in levels])


INDEPENDENT = {
    "three small integers": (RANDOM.integers(0, 5, (2000, 3)),),
    "three integers that seldom meet": (RANDOM.integers(0, 12, (400, 3)),),
    "integers by class": (RANDOM.integers(0, 3, (300, 3)) + 5 * (np.arange(300) % 3)[:, None],),
    "uneven levels": (RANDOM.choice([1, 2, 5, 10, 100], (500, 3)),),
    "one-hot columns": (one_hot(1000, 4, 4, 4, 3, 3, 3),),
    "one-hot columns and a measurement": (np.c_[one_hot(400, 6, 5), RANDOM.normal(size=400)],),
    "many one-hot columns": (np.c_[one_hot(2000, 150), RANDOM.normal(size=(2000, 5))],),
    "a sum of two others": (RANDOM.integers(0, 6, (600, 2)) @ [[1, 0, 1], [0, 1, 1]],),
    "skewed counts": (RANDOM.poisson(1.5, (1500, 4)),),
    "mostly zeros": (RANDOM.random((1000, 8)) * (RANDOM.random((1000, 8)) < 0.25),),
    "heavy tails": (RANDOM.lognormal(0, 2, (2000, 6)),),
    "small classes far apart": datasets.make_blobs(120, 16, centers=12, random_state=0),
    "moons": datasets.make_moons(1500, noise=0.1, random_state=0),
    "wine": datasets.load_wine(return_X_y=True),
    "digits": datasets.load_digits(return_X_y=True),
}


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_stay_apart(name):
    rows, *labels = INDEPENDENT[name]
    assert len(set(groups(rows.astype(float), *labels))) >= 0.99 * len(rows)
