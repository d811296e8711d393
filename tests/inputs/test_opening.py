import os
import shutil

import numpy as np
import pytest
from PIL import Image

from uqbench.inputs import archives, catalogue
from uqbench.inputs.images import conversion
from uqbench.inputs.images.geometry import Geometry
from uqbench.inputs.images.kind import Images
from uqbench.inputs.kinds import open_user_data
from uqbench.inputs.rows.kind import Rows
from uqbench.messages.errors import BadInput

GREY = Geometry(height=4, width=4, channels=1)


def write(folder, *names, size=(4, 4)):
    """Plain grey images whose values count up from 1."""
    for value, name in enumerate(names, 1):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", size, value).save(folder / name, "BMP")
    return folder


def values(data):
    return data.inputs[:, 0, 0, 0].tolist()


def test_one_class_map_serves_a_split_that_lacks_a_class(tmp_path):
    write(tmp_path, "Train/10/a.png", "Train/2/a.png", "Train/1/a.png", "val/10/a.png")
    source = open_user_data(tmp_path, labelled=True)
    assert (source.splits, source.class_names) == (("train", "validation"), ["1", "2", "10"])
    train = source.load("train", Images(geometry=GREY))
    assert (values(train), train.labels.tolist()) == ([3, 2, 1], [0, 1, 2])
    validation = source.load("validation", Images(geometry=GREY))
    assert (validation.ids, validation.labels.tolist()) == (["val/10/a.png"], [2])


def test_stray_files_are_counted_and_not_read(tmp_path):
    write(tmp_path, "B.JPG", ".ipynb_checkpoints/a.jpg", "._a.jpg", "__MACOSX/a.jpg")
    for name in (".DS_Store", "Thumbs.db", "notes.txt"):
        (tmp_path / name).write_text("stray")
    (tmp_path / "loop").symlink_to(tmp_path)
    source = open_user_data(tmp_path, labelled=False)
    assert source.load("test", Images(geometry=GREY)).ids == ["B.JPG"]
    assert "ignored 7 other files or folders (4 hidden" in source.notes[0]
    assert "read 1 images" in source.notes[1]


def test_names_in_any_script_and_case_meet_across_splits(tmp_path):
    broken = os.fsdecode(b"train/\xe7\x8c\xab/\xe9.png")
    write(tmp_path, "train/café/a.png", broken, "test/CAFE\u0301/a.png")
    source = open_user_data(tmp_path, labelled=True)
    assert source.class_names == ["café", "猫"]
    assert source.load("test", Images(geometry=GREY)).labels.tolist() == [0]
    assert source.load("train", Images(geometry=GREY)).ids[1] == "train/猫/\\xe9.png"


def test_a_class_may_be_called_train(tmp_path):
    write(tmp_path, "car/a.png", "train/a.png", "overview.png")
    assert open_user_data(tmp_path, labelled=True).class_names == ["car", "train"]


def test_unlabelled_splits_are_pooled(tmp_path):
    data = open_user_data(write(tmp_path, "test/a.png", "train/b/c.png"), labelled=False)
    assert (data.splits, values(data.load("test", Images(geometry=GREY)))) == (("test",), [1, 2])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "holds no images"),
        (["a.png"], "no class folders"),
        (["train/a.png", "test/a.png"], "no class folders"),
        (["a/a.png"], "from 2 to 3 classes, but has 1"),
        (["a/a.png", "b/a.png", "c/a.png", "d/a.png"], "but has 4"),
        (["val/a/a.png", "test/b/a.png"], "no training data"),
        (["train/a/a.png", "other/b/a.png"], "may be a split or a class"),
    ],
)
def test_unusable_layouts_are_explained(tmp_path, names, message, monkeypatch):
    monkeypatch.setattr(catalogue, "MAX_CLASSES", 3)
    with pytest.raises(BadInput, match=message):
        open_user_data(write(tmp_path, *names), labelled=True)


def test_the_native_shape_is_the_typical_one(tmp_path):
    write(tmp_path, "a.png", "b.png", size=(6, 9))
    Image.new("RGB", (50, 50)).save(tmp_path / "c.png")
    assert open_user_data(tmp_path, labelled=False).native_shape() == (9, 6, 3)


def test_bad_images_of_all_splits_are_named_or_skipped(tmp_path):
    names = ["train/a/1.png", "train/a/2.png", "train/b/3.png", "test/a/4.png", "test/b/5.png"]
    write(tmp_path, *names)
    (tmp_path / names[1]).write_bytes(b"")
    (tmp_path / names[3]).write_bytes((tmp_path / names[3]).read_bytes()[:-6])
    with pytest.raises(BadInput, match=r"(?s)2\.png: the file is empty.*4\.png: .*truncated"):
        open_user_data(tmp_path, labelled=True).load("train", Images(geometry=GREY))
    source = open_user_data(tmp_path, labelled=True, skip_bad=True)
    train = source.load("train", Images(geometry=GREY))
    assert (train.ids, values(train), train.labels.tolist()) == (names[:3:2], [1, 3], [0, 1])
    assert sum("skipped" in note for note in source.notes) == 2


def test_images_are_decoded_once_until_something_changes(tmp_path, cache, monkeypatch):
    folder = write(tmp_path / "data", "a.bmp", "b.bmp")
    decoded = []
    read = conversion.read_image
    monkeypatch.setattr(conversion, "read_image", lambda *args: decoded.append(1) or read(*args))

    def load(folder=folder):
        return open_user_data(folder, labelled=False).load("test", Images(geometry=GREY))

    first = load()
    assert isinstance(first.inputs, np.memmap)
    assert (load().fingerprint, len(decoded)) == (first.fingerprint, 2)

    for damage in (b"\xff" * 32, b"\xff"):
        (pixels,) = (cache / "images").rglob("*.pixels")
        (tmp_path / "damaged").write_bytes(damage)
        (tmp_path / "damaged").replace(pixels)
        assert values(load()) == [1, 2]
    assert load(shutil.copytree(folder, tmp_path / "copy")).fingerprint == first.fingerprint

    before = (folder / "a.bmp").stat()
    Image.new("L", (4, 4), 9).save(folder / "a.bmp")
    os.utime(folder / "a.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert values(load()) == [9, 2]
    assert load().fingerprint != first.fingerprint
    assert len(list((cache / "images").rglob("*.pixels"))) == 2


def test_groups_come_from_file_names(tmp_path):
    write(tmp_path, "a/p1_1.png", "a/p1_2.png", "b/p2_1.png")

    def groups(pattern, labelled=True):
        source = open_user_data(tmp_path, labelled=labelled, group=pattern)
        return source.load(source.splits[0], Images(geometry=GREY)).groups

    assert groups(r"^p(\d+)_") == ["1", "1", "2"]
    assert groups("p1", labelled=False) == ["p1", "p1", "b/p2_1.png"]
    assert groups("p", labelled=False) is None
    with pytest.raises(BadInput, match=r"b/p2_1\.png"):
        groups("p1")
    with pytest.raises(BadInput, match="no regular expression"):
        groups("*_")


def test_a_group_in_two_given_splits_is_refused(tmp_path):
    write(tmp_path, "train/a/p1_1.png", "train/b/p2_1.png", "test/a/p1_2.png")
    with pytest.raises(BadInput, match=r"group 'p1' .* two splits"):
        open_user_data(tmp_path, labelled=True, group=r"p\d")


def sheet(folder, text, **options):
    (folder / "data.csv").write_text(text)
    return open_user_data(folder / "data.csv", **{"labelled": True} | options)


def test_a_csv_lists_paths_relative_to_itself(tmp_path):
    write(tmp_path, "in/a.png", "in/b.png", "c.png")
    text = "File Name;Class;Split;Part No\nin\\b.png;ok;Train;07\n./in/a.png;bent;train;7\n"
    source = sheet(tmp_path, text + f"{tmp_path}/c.png;ok;TEST;8\n", group="Part No")
    train = source.load("train", Images(geometry=GREY))
    assert (train.ids, values(train), train.groups) == (
        ["in/b.png", "in/a.png"],
        [2, 1],
        ["07", "7"],
    )
    assert (train.labels.tolist(), values(source.load("test", Images(geometry=GREY)))) == (
        [1, 0],
        [3],
    )


def test_feature_columns_are_aligned_by_name(tmp_path):
    source = sheet(tmp_path, "id,Width,label,height,remark\n007,1,b,2,\n008,3,a,4,\n")
    assert "ignored 'remark', for being empty" in source.notes[0]
    train = source.load("train", Rows())
    assert (source.columns, source.native_shape()) == (["width", "height"], (2,))
    assert (train.ids, train.inputs.tolist()) == (["007", "008"], [[1, 2], [3, 4]])
    other = sheet(tmp_path, "height,note,width\n5,x,6\n", labelled=False, columns=source.columns)
    assert other.load("test", Rows()).inputs.tolist() == [[6, 5]]
    with pytest.raises(BadInput, match="holds features, but the model takes images"):
        other.load("test", Images(geometry=GREY))


def test_bad_rows_can_be_skipped(tmp_path):
    train = sheet(tmp_path, "x,label\n1,a\n?,a\n3,b\n", skip_bad=True).load("train", Rows())
    assert (train.ids, train.inputs.tolist()) == (["1", "3"], [[1], [3]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n", "no column 'label'"),
        ("x,label\n1,a\n2,\n", "line 3: the column 'label' is empty"),
        ("x,label\n1,a\n?,b\n1e99,b\n", r"(?s)line 3: '\?'.*line 4: '1e99'"),
        ("x,mass,label\n1,2 kg,a\n2,3 kg,b\n", "'2 kg' in the column 'mass'.*plain numbers"),
        ("x,label,split\n1,a,train\n2,b,later\n", "line 3: the split is 'later'"),
        ("path,label\na.png,a\n./a.png,b\n", "twice, on lines 2 and 3"),
    ],
)
def test_faults_in_a_csv_are_named(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        sheet(tmp_path, text).load("train", Rows())


def archive(folder, labelled=True, group=None, **arrays):
    np.savez_compressed(folder / "data.npz", **arrays)
    return open_user_data(folder / "data.npz", labelled=labelled, group=group)


PIXELS = np.arange(48, dtype=np.uint8).reshape(3, 4, 4)


@pytest.mark.parametrize("big", [False, True])
def test_an_npz_may_hold_one_pair_per_split(tmp_path, big, monkeypatch):
    if big:
        monkeypatch.setattr(conversion, "IN_MEMORY_BYTES", 0)
        monkeypatch.setattr(archives, "MOST_PIXELS_IN_MEMORY", 0)
    arrays = {"X_train": PIXELS, "y_train": [[10], [2], [2]], "val_images": PIXELS[2:]}
    source = archive(tmp_path, val_labels=[10.0], **arrays)
    assert (source.splits, source.class_names) == (("train", "validation"), ["2", "10"])
    train = source.load("train", Images(geometry=GREY))
    assert isinstance(train.inputs, np.memmap) == big
    np.testing.assert_array_equal(train.inputs[..., 0], PIXELS)
    assert source.load("validation", Images(geometry=GREY)).labels.tolist() == [1]
    assert values(
        archive(tmp_path, labelled=False, **arrays).load("test", Images(geometry=GREY))
    ) == [0, 16, 32, 32]


def test_an_npz_keeps_its_class_order_and_groups(tmp_path):
    arrays = {"features": np.eye(3), "labels": np.eye(2)[[1, 0, 1]], "part": [5, 5, 6]}
    train = archive(tmp_path, group="part", class_names=["z", "a"], **arrays).load("train", Rows())
    assert (train.class_names, train.labels.tolist()) == (["z", "a"], [1, 0, 1])
    assert train.groups == ["5", "5", "6"]


def test_float_images_with_channels_first_are_converted(tmp_path):
    colour = np.random.default_rng(0).integers(0, 256, (2, 5, 5, 3))
    source = archive(tmp_path, images=colour.transpose(0, 3, 1, 2) / 255, labels=["a", "b"])
    loaded = source.load("train", Images(geometry=Geometry(height=5, width=5, channels=3)))
    np.testing.assert_array_equal(loaded.inputs, colour)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"pictures": PIXELS}, "has the arrays 'pictures'"),
        ({"images": PIXELS}, "no array 'labels'"),
        ({"images": PIXELS, "labels": [0, 1]}, r"shape \(2,\), for 3 inputs"),
        ({"images": PIXELS, "labels": [0, 1, 0.5]}, "0.5, which is no class"),
        ({"images": PIXELS, "labels": np.array([0, 1, None])}, "Python objects"),
        ({"images": PIXELS, "labels": [0, 1, 2], "classes": ["a", "b"]}, "'2', beyond"),
        ({"features": [[0], [np.nan]], "labels": [0, 1]}, "1: a feature is NaN"),
    ],
)
def test_faults_in_an_npz_are_named(tmp_path, arrays, message):
    with pytest.raises(BadInput, match=message):
        archive(tmp_path, **arrays).load("train", Rows())


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.npz", "not a readable npz"), ("a.docx", "not a folder"), ("b", "exist")],
)
def test_other_paths_are_refused(tmp_path, name, message):
    if "." in name:
        (tmp_path / name).write_text("text")
    with pytest.raises(BadInput, match=message):
        open_user_data(tmp_path / name, labelled=True)


def test_text_labels_meet_an_npzs_class_names_as_numbers(tmp_path):
    source = archive(tmp_path, features=np.eye(2), labels=["1", "0.0"], classes=[0.0, 1.0])
    assert source.load("train", Rows()).labels.tolist() == [1, 0]


def test_logits_beside_features_are_scored_and_other_arrays_are_named(tmp_path):
    logits = [[2, -1], [0, 3]]
    source = archive(tmp_path, features=[[7], [8]], logits=logits, labels=[0, 1], depth=[1, 2])
    assert (
        source.load("train", source.kind(layout=source.layout))
        .inputs[:, source.layout.width :]
        .tolist()
        == logits
    )
    assert "data.npz: did not use 'depth'." in source.notes


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (PIXELS - 0.5, "data.npz.*values from -0.5 to 14.5.*--value-range"),
        (PIXELS.astype("i4") * 1000, "outside 0 to 255"),
        (np.zeros((3, 6, 6, 5), "u1"), "not 1, 3 or 4 channels"),
    ],
)
def test_arrays_without_a_plain_picture_are_refused(tmp_path, pixels, message):
    with pytest.raises(BadInput, match=message):
        archive(tmp_path, images=pixels, labels=[0, 1, 1]).load("train", Images(geometry=GREY))


def test_tiny_imagenets_layout_is_refused_with_flags_that_work(tmp_path):
    classes = ["train/n1/images/a.JPEG", "train/n2/images/b.JPEG"]
    write(tmp_path, *classes, "val/images/v0.JPEG", "val/images/v1.JPEG", "test/images/t.JPEG")
    labels = tmp_path / "val/val_annotations.txt"
    labels.write_text("v0.JPEG\tn2\t0\t32\t44\t62\nv1.JPEG,n1,52,55,57,59.5\n")
    with pytest.raises(BadInput, match="val has no class folders") as raised:
        open_user_data(tmp_path, labelled=True)
    assert f"--train {tmp_path / 'train'} alone, or add --test {labels}" in str(raised.value)
    assert open_user_data(tmp_path / "train", labelled=True).class_names == ["n1", "n2"]
    data = open_user_data(labels, labelled=True).load("train", Images(geometry=GREY))
    assert (values(data), data.labels.tolist()) == ([3, 4], [1, 0])
    with pytest.raises(BadInput, match="val has no class folders, only images/"):
        open_user_data(tmp_path / "val", labelled=True)


def test_a_split_of_loose_images_is_named(tmp_path):
    source = open_user_data(
        write(tmp_path, "train/a/a.png", "train/b/b.png", "val/c.png"), labelled=True
    )
    assert "1 images in val/, which has no class folders" in source.notes[0]
