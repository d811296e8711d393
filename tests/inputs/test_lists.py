import numpy as np
import pytest
from PIL import Image

from uqbench.inputs.images.geometry import Geometry
from uqbench.inputs.images.kind import Images
from uqbench.inputs.kinds import open_user_data
from uqbench.messages.errors import BadInput, DataUnavailable

GREY = Geometry(height=2, width=2, channels=1)
CLEAN = "in/a 1.png 3\nin/b.PNG 0\nin/c.png 10\n"


@pytest.fixture
def listed(tmp_path):
    (tmp_path / "in").mkdir()
    for value, name in enumerate(["a 1.png", "b.PNG", "c.png"], 1):
        Image.new("L", (2, 2), value).save(tmp_path / "in" / name)

    def open_text(text, name="list.txt", **options):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return open_user_data(tmp_path / name, **{"labelled": True} | options)

    return open_text


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").replace("/", "\\"),
        "# my list\n\n in/a 1.png\t3 \n\n./in/b.PNG   0.0\nin/c.png 010",
        '"in/a 1.png",3\nin/b.PNG, 0\nin/c.png;"10"\n',
    ],
)
def test_numbers_keep_their_places_however_a_list_is_saved(listed, text):
    data = listed(text).load("train", Images(geometry=GREY))
    assert data.ids == ["in/a 1.png", "in/b.PNG", "in/c.png"]
    assert (data.inputs[:, 0, 0, 0].tolist(), data.labels.tolist()) == ([1, 2, 3], [3, 0, 10])
    assert len(data.class_names) == 11


def test_labels_may_be_names(listed):
    data = listed("in/a 1.png sea lion\nin/c.png ant\n").load("train", Images(geometry=GREY))
    assert (data.class_names, data.labels.tolist()) == (["ant", "sea lion"], [1, 0])


def test_an_ood_list_needs_no_labels_and_may_repeat_an_image(listed):
    source = listed("in/a 1.png\nin/c.png -1\nin/c.png -1\n", labelled=False)
    data = source.load("test", Images(geometry=GREY))
    assert (data.inputs[:, 0, 0, 0].tolist(), len(set(data.ids))) == ([1, 3, 3], 3)
    assert "1 lines repeat an image" in source.notes[0]


def test_paths_start_from_the_root(listed, tmp_path):
    with pytest.raises(DataUnavailable, match=r"lists/in/a 1\.png.*--root"):
        listed(CLEAN, "lists/a.txt")
    assert np.any(
        listed(CLEAN, "lists/a.txt", root=tmp_path).load("train", Images(geometry=GREY)).inputs
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "lists no images"),
        ("path label\n" + CLEAN, "line 1: 'path label' is not an image's path"),
        (CLEAN + "in/c.png\n", "line 4: .* one label"),
        (CLEAN + "in/c.png 1 2\n", "line 4: .* one label"),
        (CLEAN + "in/c.png -1\n", "line 4: the label -1 marks an OoD image"),
        (CLEAN + "in/c.png 123456789012\n", "Number them from 0"),
        (CLEAN + "in/gone.png 1\n", r"in/gone\.png: No such file"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_faults_in_a_list_are_named(listed, text, message):
    with pytest.raises(BadInput, match=message):
        listed(text).load("train", Images(geometry=GREY))


def test_a_jpeg_without_its_end_is_read_only_in_openoods_lists(tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (32, 32, 3), "u1")
    (folder := tmp_path / "images_classic").mkdir()
    for name in ("whole.jpg", "cut.jpg"):
        Image.fromarray(pixels).save(folder / name)
    (folder / "cut.jpg").write_bytes((folder / "cut.jpg").read_bytes()[:-200])
    (theirs := tmp_path / "benchmark_imglist/cifar10/test_far.txt").parent.mkdir(parents=True)
    for file in (theirs, folder / "own.txt"):
        file.write_text("whole.jpg -1\ncut.jpg -1\n")
    kind = Images(geometry=Geometry(height=32, width=32, channels=3))
    for _ in ("decoded", "cached"):
        data = (reader := open_user_data(theirs, labelled=False)).load("test", kind)
        assert [x for x in reader.notes if ".jpg" in x] == [
            "far: cut.jpg lacks its last bytes, and is read as far as it goes."
        ]
    with pytest.raises(BadInput, match=r"cut\.jpg: image file is truncated"):
        open_user_data(folder / "own.txt", labelled=False).load("test", kind)
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    assert np.array_equal(data.inputs[1], Image.open(folder / "cut.jpg"))
