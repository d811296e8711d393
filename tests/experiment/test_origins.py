import numpy as np
import pytest
from PIL import Image

from uqbench import DataUnavailable
from uqbench.experiment.origins import Origins
from uqbench.experiment.preparing import prepare
from uqbench.experiment.registered import Registered
from uqbench.experiment.schema import Benchmark
from uqbench.inputs.images.geometry import Geometry
from uqbench.inputs.images.kind import Images
from uqbench.plugins.registry import load_registry

GREY = Geometry(height=2, width=2, channels=1)
TRAIN = "benchmark_imglist/toy/train_toy.txt"


def origins_in(folder, **keys):
    return Origins(Benchmark(train="", **keys), load_registry(), folder)


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("UQBENCH_DATA", str(tmp_path / "data"))
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def picture(file, value):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (2, 2), value).save(file, "PNG")


@pytest.fixture
def tree(data):
    root = data / "openood"
    (root / TRAIN).parent.mkdir(parents=True)
    lists = {"train_toy": [0, 1], "val_toy": [1], "test_toy": [1, 0, 0], "test_tin": [-1]}
    for name, labels in (lists | {"val_tin": [-1]}).items():
        folder = root / ("images_classic" if "tin" in name else "images_largescale")
        for row in range(len(labels)):
            picture(folder / name / f"{row}.png", row)
        lines = [f"{name}/{row}.png {label}\n" for row, label in enumerate(labels)]
        (root / TRAIN).with_stem(name).write_text("".join(lines))
    return root


@pytest.mark.parametrize("way", ["default", "root", "path", "images"])
def test_openoods_layout_gives_splits_and_names(tree, tmp_path, way):
    tree = tree if way == "default" else tree.rename(tmp_path / "moved")
    root = {"root": "moved", "images": "moved/images_largescale"}.get(way)
    origins = origins_in(tmp_path, root=root and str(root))
    name = str(tree / TRAIN) if way in ("path", "images") else TRAIN
    source, _ = origins.open("train", name, labelled=True)
    labels = {
        split: source.load(split, Images(geometry=GREY)).labels.tolist() for split in source.splits
    }
    assert (source.name, labels) == ("toy", {"train": [0, 1], "validation": [1], "test": [1, 0, 0]})
    if way != "images":
        others = [
            origins.open("train", name.replace("train_toy", n), labelled=False)[0]
            for n in ("test_tin", "val_tin")
        ]
        assert [other.name for other in others] == ["tin", "tin:validation"]
        assert others[0].load("test", Images(geometry=GREY)).ids == ["test_tin/0.png"]


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        ("benchmark_imglist", "OpenOOD's data goes in .*data/openood"),
        ("benchmark_imglist/toy/val_toy.txt", r"needs its validation split in .*val_toy\.txt"),
        ("images_largescale/test_toy", r"first goes in .*images_largescale/test_toy/0\.png"),
    ],
)
def test_missing_openood_data_says_where_it_goes(tree, tmp_path, lost, message):
    (tree / lost).rename(tmp_path / "aside")
    with pytest.raises(DataUnavailable, match=message):
        origins_in(tmp_path).open("train", TRAIN, labelled=True)


def test_a_photo_folder_loads_by_name_unless_the_user_has_their_own(data, tmp_path):
    def opened():
        return origins_in(tmp_path).open("train", "trashnet", labelled=True)[0]

    with pytest.raises(DataUnavailable, match="photos/trashnet"):
        opened().native_shape()
    for value, name in enumerate(["paper/a.jpg", "glass/b.JPEG", "glass/._b.jpg"]):
        picture(data / "photos/trashnet" / name, value)
    loaded = opened().load("train", Images(geometry=GREY))
    assert (loaded.inputs[:, 0, 0, 0].tolist(), loaded.labels.tolist()) == ([1, 0], [0, 1])
    assert (opened().class_names, opened().native_shape()) == (["glass", "paper"], (2, 2, 1))
    for name in "ab":
        picture(tmp_path / "trashnet" / name / "a.png", 0)
    assert not isinstance(opened(), Registered)


def test_a_part_loads_from_its_npz_with_names_and_without_labels(data, tmp_path):
    def opened():
        return origins_in(tmp_path).open("train", "textures-part", labelled=False)[0]

    with pytest.raises(DataUnavailable, match=r"textures-part-test\.npz"):
        opened().load("test", Images(geometry=GREY))
    np.savez(data / "textures-part-test.npz", images=np.ones((1, 2, 2), "u1"), names=["a"], x=[0])
    source = opened()
    assert source.load("test", Images(geometry=GREY)).ids == ["a"]
    assert source.notes == ["textures-part-test.npz: did not use 'x'."]


@pytest.mark.parametrize(("labels", "tuned_on"), [([2, 3], False), ([1, 2], True)])
def test_a_split_of_other_classes_is_not_the_test_set(data, tmp_path, labels, tuned_on):
    images = np.random.default_rng(0).integers(0, 256, (4, 8, 8), np.uint8)
    np.savez(data / "tiny-imagenet-test.npz", images=images[:2], labels=[0, 1])
    np.savez(data / "tiny-imagenet-validation.npz", images=images[2:], labels=labels)
    spec = Benchmark(train="digits", ood="tiny-imagenet", validation_ood="tiny-imagenet:validation")
    (ood,) = prepare("test", spec, load_registry(), tmp_path).outside
    assert ood.tuned_on == tuned_on
