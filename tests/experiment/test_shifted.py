import numpy as np
import pytest
from PIL import Image

from uqbench import BadInput
from uqbench.jobs.fitted import Fitted

SUITE = """
    methods = ["softmax", "knn"]
    [benchmarks.mine]
    train = "mine.npz"
    hold_out = [1]
    epochs = 8
    backbone = "mlp"
"""


def images(seed, count=80):
    """Class c has a bright row c."""
    labels = np.arange(count) % 4
    pixels = np.random.default_rng(seed).integers(0, 99, (count, 8, 8), np.uint8)
    pixels[range(count), 2 * labels] += 150
    return pixels, labels


@pytest.fixture(autouse=True)
def data(tmp_path):
    arrays = {}
    for seed, split in enumerate(["train", "val", "test"]):
        arrays[f"{split}_images"], arrays[f"{split}_labels"] = images(seed)
    np.savez(tmp_path / "mine.npz", **arrays)


def folders(root, names):
    for number, (pixels, label) in enumerate(zip(*images(5), strict=True)):
        if label in names:
            (root / names[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(root / names[label] / f"{number}.png")


def shifted(run, metric="accuracy"):
    return run.shift.query("method == 'softmax' and metric == @metric")


def test_classes_are_matched_by_name_and_held_out_ones_are_left_out(bench, tmp_path):
    folders(tmp_path / "other", {1: "1", 2: "2", 3: "3"})
    run = bench(SUITE + "shift = ['other']")
    assert shifted(run)["value"].item() == 1
    assert [each.count for each in run.record.benchmarks["mine"].shift] == [40]


def test_other_classes_are_refused_by_name(bench, tmp_path):
    folders(tmp_path / "other", {0: "0", 1: "1", 2: "two", 3: "3"})
    with pytest.raises(
        BadInput, match=r"other has classes that the training data lacks: 'two'.*none of '2'"
    ):
        bench(SUITE + "shift = ['other']")


def test_cifar_10_cs_files_are_read_by_severity(bench, tmp_path):
    (folder := tmp_path / "Mine-C").mkdir()
    pixels, labels = images(6, 40)
    # From the fourth severity on, every image shows another class.
    np.save(folder / "snow.npy", np.concatenate([pixels] * 3 + [np.roll(pixels, 1, 0)] * 2))
    np.save(folder / "labels.npy", np.tile(labels, 5).astype(np.uint8))
    for path in ("Mine-C", "Mine-C/snow.npy"):
        rows = shifted(bench(SUITE + f"shift = ['{path}']"))
        assert set(rows["dataset"]) == {"Mine-C/snow"}
        assert rows["severity"].tolist() == [1, 2, 3, 4, 5]
        assert (rows["value"] > 0.5).tolist() == [True] * 3 + [False] * 2
    np.save(folder / "snow.npy", pixels[:33])
    with pytest.raises(BadInput, match="five copies"):
        bench(SUITE + "shift = ['Mine-C']")


def test_adding_shifted_sets_trains_and_fits_nothing_again(bench, cache, monkeypatch):
    before = bench(SUITE)
    fits, construct = [], Fitted.__init__

    def noting(self, source, configured, seed, state=None):
        fits.append(state is None)
        construct(self, source, configured, seed, state)

    monkeypatch.setattr(Fitted, "__init__", noting)
    run = bench(SUITE + "corruptions = ['Gaussian_Noise', 'contrast']")
    assert fits == [False, False] and not any(job.startswith("train") for job in bench.jobs)
    assert run.results.equals(before.results)
    assert len(losses := shifted(run, "nll")) == 10
    assert losses.query("dataset == 'contrast'")["value"].is_monotonic_increasing
    both = run.shift.query("metric == 'nll'").groupby("method")["value"].agg(list)
    assert both["softmax"] == both["knn"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("corruptions = ['blurr']", "Did you mean 'blur'"),
        ("soft_labels = 'mine.npz'", "`counts`"),
        ("soft_labels = 'absent.npz'", r"absent\.npz"),
    ],
)
def test_bad_keys_are_named(bench, line, message):
    with pytest.raises(BadInput, match=message):
        bench(SUITE + line)


@pytest.mark.parametrize(("given", "name"), [("c/fog", "fog"), ("c", "c/fog")])
def test_folders_of_severities_are_five_sets(bench, tmp_path, given, name):
    for severity in range(1, 6):
        # The last has its classes swapped, which shows that each is read by itself.
        names = {0: "0", 2: "2"} if severity < 5 else {0: "2", 2: "0"}
        folders(tmp_path / "c/fog" / str(severity), names)
    rows = shifted(bench(SUITE + f"shift = ['{given}']"))
    assert rows[["dataset", "severity", "value"]].round().values.tolist() == [
        [name, severity, severity < 5] for severity in range(1, 6)
    ]


def test_a_severity_beyond_five_is_not_passed_over(bench, tmp_path):
    for severity in "56":
        folders(tmp_path / "fog" / severity, {0: "0", 2: "2"})
    with pytest.raises(BadInput, match="6 seems to be a severity"):
        bench(SUITE + "shift = ['fog']")


def test_numbered_classes_with_folders_of_their_own_are_no_severities(bench, tmp_path):
    folders(tmp_path / "other", {2: "2/monday", 3: "3/monday"})
    assert shifted(bench(SUITE + "shift = ['other']"))["value"].item() > 0.9
