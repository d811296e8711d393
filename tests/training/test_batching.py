import numpy as np
import pytest
import torch

from uqbench.inputs.images.augmentation import augment, resized_crop
from uqbench.inputs.images.geometry import Geometry
from uqbench.inputs.images.kind import Images
from uqbench.inputs.rows.kind import Rows
from uqbench.inputs.stored_split import StoredSplit
from uqbench.training.batching import Batches
from uqbench.training.recipe import Recipe

CPU = torch.device("cpu")


def numbered(count):
    raw = Rows(mean=(0,), deviation=(1,))
    return StoredSplit(
        np.arange(count)[:, None] * 1.0, np.arange(count), np.arange(count), raw, CPU
    )


def test_each_image_is_one_of_its_own_padded_crops_and_all_occur():
    torch.manual_seed(0)
    images = torch.randint(1, 256, (300, 4, 5, 3), dtype=torch.uint8)
    seen = set()
    for image, result in zip(images.numpy(), augment(images, 1, True).numpy(), strict=True):
        padded = np.pad(image, ((1, 1), (1, 1), (0, 0)))
        (match,) = [
            (top, left, flip)
            for top in range(3)
            for left in range(3)
            for flip in (1, -1)
            if np.array_equal(padded[top : top + 4, left : left + 5][:, ::flip], result)
        ]
        seen.add(match)
    assert len(seen) == 18


@pytest.mark.parametrize(
    ("count", "drop_last", "sizes"),
    [(10, True, [4, 4]), (10, False, [4, 4, 2]), (9, False, [4, 4]), (3, True, [3])],
)
def test_an_epoch_shows_no_input_twice(count, drop_last, sizes):
    batches = Batches(numbered(count), Recipe(batch_size=4, drop_last=drop_last), seed=0)
    labels = [batches[step][1] for step in range(batches.per_epoch)]
    assert list(map(len, labels)) == sizes
    assert len(torch.cat(labels).unique()) == sum(sizes)


def test_the_order_depends_on_the_seed_and_the_epoch_alone():
    def labels(seed, steps):
        batches = Batches(numbered(32), Recipe(batch_size=16), seed)
        return [batches[step][1].tolist() for step in steps]

    assert labels(0, [0, 1, 2, 3])[2] == labels(0, [2])[0]
    assert labels(0, [0]) != labels(0, [2])
    assert labels(0, [0]) != labels(1, [0])


def test_a_memory_map_and_an_array_give_the_same_normalised_batch(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (6, 2, 2, 3), dtype=np.uint8)
    np.save(tmp_path / "images.npy", images)
    mean, deviation = (0.1, 0.2, 0.3), (0.5, 0.25, 1.0)
    colour = Images(
        geometry=Geometry(height=2, width=2, channels=3), mean=mean, deviation=deviation
    )
    expected = ((images[[1, 5]] / 255 - mean) / deviation).transpose(0, 3, 1, 2)
    for array in (images, np.load(tmp_path / "images.npy", mmap_mode="r")):
        split = StoredSplit(array, np.array([5, 3, 1]), np.array([7, 8, 9]), colour, CPU)
        inputs, labels = split.take(torch.tensor([2, 0]))
        np.testing.assert_allclose(inputs, expected, atol=1e-6)
        assert labels.tolist() == [9, 7]


def test_a_resized_crop_stays_inside_and_keeps_a_uniform_share_of_the_area():
    torch.manual_seed(0)
    ramp = torch.arange(64)
    image = torch.stack([ramp.expand(64, 64), ramp[:, None].expand(64, 64)], dim=2).byte()
    crops = resized_crop(image.expand(500, 64, 64, 2), 0.2)
    across, down = crops[:, 0, :, 0].diff(), crops[:, :, 0, 1].diff()
    width, height = across[:, 30], down[:, 30]
    assert (across[:, 1:-1] - width[:, None]).abs().max() < 1e-3  # no repeated border
    areas = (width * height).quantile(torch.tensor([0, 0.5, 1]))
    assert areas.tolist() == pytest.approx([0.2, 0.6, 1], abs=0.04)
    assert [(width / height).min(), (width / height).max()] == pytest.approx([3 / 4, 4 / 3], 0.02)
    assert crops[:, 32, 32, 0].std() > 3
