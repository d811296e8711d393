import numpy as np
import pytest
from PIL import Image

from uqbench import BadInput
from uqbench.experiment.preparing import prepare
from uqbench.experiment.schema import Benchmark
from uqbench.inputs.images.conversion import read_image
from uqbench.plugins.registry import load_registry


@pytest.fixture
def prepared(tmp_path):
    def prepared(pixels, ood=None, **keys):
        for folder, each in (("in/a", pixels), ("in/b", pixels), ("far", ood)):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            for number in range(5):
                image = Image.fromarray(pixels if each is None else each)
                image.save(tmp_path / folder / f"{number}.tif")
        spec = Benchmark(**{"train": "in", "ood": "far"} | keys)
        return prepare("test", spec, load_registry(), tmp_path)

    return prepared


def said(benchmark, word):
    return [warning for warning in benchmark.warnings if word in warning]


def test_evidence_at_one_end_is_kept_and_other_shapes_get_no_bars(prepared):
    strip = np.zeros((100, 400), "u1")
    strip[:, :25] = 255
    benchmark = prepared(strip, ood=np.full((90, 30), 200, "u1"))
    assert benchmark.splits["train"].data.inputs[..., :3, :].min() == 255
    assert set(benchmark.ood["far"].data.inputs.ravel()) == {200}
    assert prepared(strip, resize="crop").splits["train"].data.inputs.max() == 0


def test_built_in_data_sets_keep_their_crop(prepared):
    assert prepared(np.zeros((9, 30), "u1"), train="digits").kind.geometry.resize == "crop"


@pytest.mark.slow
def test_a_pretrained_crop_gets_a_warning_only_if_it_takes_much(prepared):
    strip, backbone = np.zeros((100, 400), "u1"), "resnet18.a1_in1k"
    (warning,) = said(prepared(strip, backbone=backbone), "crop")
    assert "cuts off 77%" in warning  # 1 - 0.95² / 4
    assert "--resize squash" in warning
    assert not said(prepared(strip, backbone=backbone, resize="squash"), "crop")
    for shape in ((30, 40), (40, 30), (20, 30)):
        assert not said(prepared(np.zeros(shape, "u1"), backbone="resnet18.tv_in1k"), "crop")


THERMAL = np.linspace(7000, 9000, 64 * 64).reshape(64, 64).astype("u2")


def test_lost_contrast_is_named_with_a_range_that_keeps_it(prepared, tmp_path):
    frame = THERMAL.copy()
    frame[5, 5], frame[6, 6] = 0, 65535  # a dead pixel and a hot one
    (warning,) = said(prepared(frame, ood=THERMAL + 900), "contrast")
    assert "9 of 256 levels" in warning
    assert "--value-range 7000,9000" in warning
    benchmark = prepared(frame, ood=THERMAL // 2 + 3500, value_range=[7000, 9000])
    assert not said(benchmark, "contrast")
    assert np.ptp(benchmark.splits["train"].data.inputs[0, 10:]) > 200
    cooler = benchmark.ood["far"].data.inputs[0]
    assert (cooler.min(), cooler.max()) == (0, 128)
    stored = type(benchmark.kind).model_validate_json(benchmark.kind.model_dump_json())
    np.testing.assert_array_equal(read_image(tmp_path / "far/0.tif", stored.geometry), cooler)


@pytest.mark.parametrize(
    ("pixels", "remedy"),
    [
        ((THERMAL - 7000) // 8, "0,250"),
        (((THERMAL - 7000) // 8).astype("i4"), "0,250"),
        (THERMAL.astype("i4") - 8000, "-1000,1000"),
        (THERMAL.astype("f4") / 250, "28,36"),
    ],
)
def test_training_images_that_would_be_blank_or_refused_stop_the_run(prepared, pixels, remedy):
    with pytest.raises(BadInput, match=f"--value-range {remedy} "):
        prepared(pixels)


def test_arrays_get_the_same_message_and_remedy(prepared, tmp_path):
    np.savez(tmp_path / "frames.npz", images=[THERMAL] * 10, labels=[0, 1] * 5)
    assert "--value-range 7000,9000" in said(prepared(THERMAL, train="frames.npz"), "frames")[0]
    benchmark = prepared(THERMAL, train="frames.npz", value_range=[7000, 9000])
    assert np.ptp(benchmark.splits["train"].data.inputs) == 255


def test_a_range_that_does_not_suit_the_images_is_named(prepared):
    assert not said(prepared((THERMAL - 7000) * 30), "contrast")
    assert "in far run" in said(prepared(np.zeros((8, 8), "u1"), ood=THERMAL), "contrast")[0]
    assert said(prepared(THERMAL, value_range=[0, 4095]), "1 of 256 levels")
    assert said(prepared(np.zeros((8, 8), "u1"), value_range=[0, 99]), "does nothing")


def test_bars_that_would_give_an_ood_set_away_are_refused(prepared):
    wide = np.full((40, 80), 99, "u1")
    assert prepared(wide, ood=np.full((21, 41), 9, "u1"), resize="pad").ood
    for other in ({"ood": wide.T}, {"ood": wide[:, :40]}, {"validation_ood": "digits"}):
        with pytest.raises(BadInput, match=r"bars of --resize pad.*--resize squash"):
            prepared(wide, resize="pad", **other)


def test_an_ood_set_that_its_bit_depth_would_turn_black_is_refused(prepared):
    pixels = np.arange(256, dtype="u1").reshape(16, 16)
    with pytest.raises(BadInput, match=r"in far run from about 0 to 255.*--value-range"):
        prepared(pixels, ood=pixels.astype("u2"))
    found = prepared(pixels, ood=pixels.astype("u2"), value_range=[0, 255])
    assert np.array_equal(found.ood["far"].data.inputs[0, ..., 0], pixels)
