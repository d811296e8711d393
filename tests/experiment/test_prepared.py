import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from uqbench import BadInput
from uqbench.experiment.choosing import choose_recipe
from uqbench.experiment.preparing import prepare
from uqbench.experiment.schema import Benchmark, built_in_suites, read_suite
from uqbench.plugins.registry import load_registry


@pytest.fixture
def prepared(tmp_path, monkeypatch):
    monkeypatch.setenv("UQBENCH_DATA", str(tmp_path))
    return lambda **keys: prepare("test", Benchmark(**keys), load_registry(), tmp_path)


def save(path, images):
    np.savez(path, images=images, labels=np.arange(len(images)) % 10)


def test_held_out_classes_reach_no_split_but_the_ood_set(prepared):
    benchmark = prepared(train="digits", hold_out=[0, "5"])
    truth = load_digits().target
    assert benchmark.classes == list("12346789")
    for subset in benchmark.splits.values():
        assert [benchmark.classes[label] for label in subset.labels] == [
            str(digit) for digit in truth[subset.rows]
        ]
    assert set(truth[benchmark.ood["held-out"].rows]) == {0, 5}
    rows = [row for subset in benchmark.splits.values() for row in subset.rows]
    assert len(rows) == len(set(rows))


def test_the_statistics_are_those_of_the_training_split(prepared):
    benchmark = prepared(train="digits")
    train = benchmark.splits["train"]
    pixels = train.data.inputs[train.rows] / 255
    assert benchmark.kind.mean == pytest.approx([pixels.mean()])
    assert benchmark.kind.deviation == pytest.approx([pixels.std()])


def test_colour_images_of_another_size_are_converted(prepared, tmp_path):
    save(tmp_path / "svhn-test.npz", np.full((4, 32, 32, 3), (255, 0, 0), dtype=np.uint8))
    images = prepared(train="digits", ood=["svhn"]).ood["svhn"].data.inputs
    assert images.shape == (4, 8, 8, 1)
    assert set(images.ravel()) == {76}  # 0.299 × 255


def test_features_cannot_be_the_ood_set_of_images(prepared):
    with pytest.raises(BadInput, match="holds features, but the model takes images"):
        prepared(train="digits", ood=["far-from-moons"])


def test_far_points_are_far_from_the_moons(prepared):
    benchmark = prepared(train="two-moons")
    far, moons = benchmark.ood["far-from-moons"].data.inputs, benchmark.splits["train"].data.inputs
    assert len(far) == 1000
    assert np.linalg.norm(far[:, None] - moons, axis=2).min() > 0.5


def test_auxiliary_data_may_not_overlap_a_test_set(prepared, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (30, 8, 8), dtype=np.uint8)
    save(tmp_path / "svhn-test.npz", images[:10])
    save(tmp_path / "svhn-train.npz", images[10:])
    save(tmp_path / "cifar10-train.npz", images[9:])
    save(tmp_path / "cifar100-train.npz", images[10:])
    for auxiliary, message in [("cifar10", "in 1 inputs"), ("svhn", "cannot be both")]:
        with pytest.raises(BadInput, match=message):
            prepared(train="digits", ood="svhn", auxiliary=auxiliary)
    assert len(prepared(train="digits", ood="svhn", auxiliary="cifar100").splits["auxiliary"]) == 20


def test_files_that_only_share_a_name_are_different_data(prepared, tmp_path):
    for seed, folder in enumerate("ab"):
        (tmp_path / folder).mkdir()
        images = np.random.default_rng(seed).integers(0, 256, (20, 8, 8), dtype=np.uint8)
        save(tmp_path / folder / "data.npz", images)
    for tuning, marked in [("a/data.npz", {"data"}), ("b/data.npz", set())]:
        benchmark = prepared(train="digits", ood="a/data.npz", validation_ood=tuning)
        assert {each.subset.name for each in benchmark.outside if each.tuned_on} == marked


def test_the_users_files_take_a_built_ins_name_unless_told_otherwise(prepared, tmp_path):
    (tmp_path / "photo-patches").mkdir()
    with pytest.raises(BadInput, match=r"holds no images.*--built-in photo-patches"):
        prepared(train="digits", ood="photo-patches")
    Image.new("L", (8, 8)).save(tmp_path / "photo-patches/mine.png")
    own = prepared(train="digits", ood="photo-patches")
    assert own.ood["photo-patches"].ids == ["mine.png"]
    assert "is your file or folder here" in own.warnings[0]
    built_in = prepared(train="digits", ood="photo-patches", built_in="photo-patches")
    assert len(built_in.ood["photo-patches"]) > 1 and not built_in.warnings


def test_names_that_uqbench_wrote_always_mean_its_own_data(prepared, tmp_path):
    (suggested,) = load_registry().datasets["two-moons"].defaults["ood"][:1]
    for name in (suggested, "digits"):
        (tmp_path / name).mkdir()
    assert len(prepared(train="two-moons").ood[suggested]) > 1
    spec = read_suite(built_in_suites()["quick"]).benchmarks["digits"]
    assert prepare("digits", spec, load_registry(), tmp_path).classes


def test_a_suites_epochs_beat_the_data_sets_in_any_spelling(prepared):
    spec = prepared(train="two-moons", recipe={"Epochs": 1}).spec
    assert choose_recipe(spec, 1500, "").epochs == 1


def test_labels_as_floats_meet_across_files_and_flags(prepared, tmp_path):
    features = np.random.default_rng(0).normal(size=(30, 1))
    np.savez(tmp_path / "train.npz", features=features, labels=np.arange(30) % 3)
    rows = "".join(f"{row},{row}.5,{2 - row % 3}.0\n" for row in range(9))
    (tmp_path / "test.csv").write_text(f"number,x,label\n{rows}")
    benchmark = prepared(train="train.npz", test="test.csv", hold_out=["2.0"])
    assert benchmark.classes == ["0", "1"]
    assert benchmark.splits["test"].labels.tolist() == [1, 0] * 3
    assert benchmark.splits["test"].data.inputs[:2].tolist() == [[0.5], [1.5]]


def test_a_row_count_in_an_ood_file_is_no_feature(prepared, tmp_path):
    features = np.random.default_rng(0).normal(size=(30, 1))
    np.savez(tmp_path / "train.npz", features=features, labels=np.arange(30) % 3)
    (tmp_path / "far.csv").write_text("n,x\n" + "".join(f"{row},0.5\n" for row in range(1, 10)))
    inputs = prepared(train="train.npz", ood="far.csv").ood["far"].data.inputs
    assert inputs.tolist() == [[0.5]] * 9
