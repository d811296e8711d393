"""`uqbench run` on users' own files and models, through to a detector."""

import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from uqbench import load_detector, load_run

QUICK = "--methods softmax --epochs 1 --size 8 --backbone mlp"


def test_made_splits_are_stratified_and_the_same_for_every_seed(uqbench, photos, tmp_path):
    command = f"run --train {{}} --ood {{}} --seeds 2 --out {{}} {QUICK}"
    uqbench(command, photos / "parts", photos / "scrap", tmp_path)
    run = load_run(tmp_path)
    assert run.record.benchmarks["parts"].classes == ["2", "10", "=red"]
    first, second = (rows for _, rows in run.samples.query("~is_ood").groupby("seed"))
    assert first["id"].tolist() == second["id"].tolist()
    assert first["label"].value_counts().tolist() == [8, 8, 8]
    assert {name.split("/")[0] for name in first.query("label == 1")["id"]} == {"10"}


def test_a_group_stays_in_one_split(uqbench, photos, tmp_path):
    command = f"run --train {{}} --ood {{}} --group '^([^_]+)_' --out {{}} {QUICK}"
    uqbench(command, photos / "parts", photos / "scrap", tmp_path)
    inputs = load_run(tmp_path).inputs
    assert inputs.query("~is_ood")["group"].value_counts().tolist() == [2] * 12
    assert inputs.query("is_ood")["group"].value_counts().tolist() == [2] * 5


def test_held_out_classes_are_named_and_rule_out_an_export(uqbench, photos, tmp_path):
    uqbench(f"run --train {{}} --out {{}} {QUICK}", photos / "parts", tmp_path)
    run = load_run(tmp_path)
    assert run.record.benchmarks["parts"].held_out == ["=red"]
    assert {name.split("/")[0] for name in run.inputs.query("is_ood")["id"]} == {"=red"}
    assert "=red" in (tmp_path / "report.html").read_text()
    refusal = uqbench("export {} --method softmax --out {}", tmp_path, tmp_path / "d", status=2)
    assert "held out the classes =red" in refusal
    assert not (tmp_path / "d").exists()


def test_bad_images_stop_the_run_or_are_recorded_with_duplicates(uqbench, photos, tmp_path, cache):
    data = shutil.copytree(photos, tmp_path / "data")
    (data / "given/test/2/empty.png").touch()
    (data / "scrap/text.jpg").write_text("no image")
    shutil.copy(data / "given/train/2/p0_0.png", data / "given/test/2/twin.png")
    command = f"run --train {{}} --ood {{}} --out {{}} {QUICK}"
    paths = (data / "given", data / "scrap", tmp_path / "run")
    refusal = uqbench(command, *paths, status=2)
    assert "test/2/empty.png: the file is empty" in refusal
    assert "text.jpg: not an image" in refusal
    assert not (cache / "networks").exists()
    uqbench(command + " --skip-bad", *paths)
    report = (tmp_path / "run/report.html").read_text()
    for text in ("test/2/empty.png", "text.jpg", "train/2/p0_0.png and test/2/twin.png"):
        assert text in report


def test_a_suite_takes_paths_relative_to_itself(uqbench, photos, tmp_path):
    shutil.copytree(photos / "parts", tmp_path / "parts")
    files = sorted((tmp_path / "parts").glob("*/*"))
    rows = [f"{file.relative_to(tmp_path)};{file.parent.name};{file.name[:-6]}" for file in files]
    (tmp_path / "list.csv").write_text("\n".join(["Photos, May", "Path;Label;Part", *rows]))
    np.savez(tmp_path / "grey.npz", images=np.full((5, 6, 6), 128, np.uint8))
    (tmp_path / "suites").mkdir()
    (tmp_path / "suites/mine.toml").write_text(
        'methods = ["softmax"]\n[benchmarks.mine]\ntrain = "../list.csv"\nood = ["../grey.npz"]\n'
        'group = "Part"\nbackbone = "mlp"\nepochs = 1\nsize = 8\nresize = "pad"\nmean = 0.5\n'
    )
    uqbench("run {} --out {}", tmp_path / "suites/mine.toml", tmp_path / "run")
    record = load_run(tmp_path / "run").record.benchmarks["mine"]
    assert (record.splits["test"].count, record.ood["grey"].count) == (24, 5)
    assert record.preprocessing["geometry"]["resize"] == "pad"
    assert record.preprocessing["mean"] == [0.5] * 3


@pytest.mark.parametrize(
    ("flag", "note"),
    [("", "is frozen"), pytest.param("--fine-tune", "is fine-tuned", marks=pytest.mark.slow)],
)
def test_a_pretrained_backbone_ships_with_its_weights(
    uqbench, photos, tmp_path, pretrained, assert_scores_match, flag, note
):
    run, out = tmp_path / "run", tmp_path / "detector"
    options = f"--backbone {pretrained} --size 32 --epochs 12 --methods mahalanobis {flag}"
    uqbench(
        f"run --train {{}} --ood {{}} --out {{}} {options}", photos / "parts", photos / "scrap", run
    )
    assert note in (run / "report.html").read_text()
    uqbench("export {} --method mahalanobis --out {}", run, out)
    original = torch.load(tmp_path / "pretrained.pt")["conv1.0.weight"]
    (tmp_path / "pretrained.pt").unlink()
    detector = load_detector(out)
    assert_scores_match(
        detector.predict(photos / "scrap"), f"{photos}/scrap/", run, "mahalanobis", "scrap"
    )
    backbone = detector._encoder or detector._method.network.backbone
    assert torch.equal(backbone.layers.conv1[0].weight, original) == (not flag)


@pytest.fixture(scope="module")
def checkpoint(photos, tmp_path_factory):
    """A classifier trained apart from uqbench, with its classes in alphabetical order."""
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=3)
    settings = timm.data.resolve_data_config({"input_size": (3, 32, 32)}, model=network)
    transform = timm.data.create_transform(**settings)

    def read(split):
        files = sorted((photos / "given" / split).glob("*/*"))
        return files, torch.stack([transform(Image.open(file)) for file in files])

    inputs, labels = read("train")[1], torch.arange(24) // 8
    optimiser = torch.optim.Adam(network.parameters(), 0.003)
    for _ in range(30):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(inputs), labels).backward()
        optimiser.step()
    path = tmp_path_factory.mktemp("checkpoint") / "last.pth"
    torch.save({"state_dict": network.state_dict()}, path)
    files, inputs = read("test")
    return path, files, network.eval()(inputs).softmax(dim=1).amax(dim=1).detach()


CHECKPOINT = "run --train {} --ood {} --checkpoint {} --out {} --size 32 --backbone test_resnet"


def test_a_checkpoint_is_scored_as_timm_would_and_ships(uqbench, photos, tmp_path, checkpoint):
    path, files, confidence = checkpoint
    command = CHECKPOINT + " --classes 10,2,=red --seeds 3 --methods softmax,mahalanobis,duq"
    printed = uqbench(command, photos / "given", photos / "scrap", path, tmp_path / "run")
    for text in ("crop to 32×32", "Class order: 10, 2, =red", "Validation accuracy: 1.000"):
        assert text in printed
    run = load_run(tmp_path / "run")
    assert [(job.method, job.seed) for job in run.record.scores] == [
        ("softmax", 0),
        ("mahalanobis", 0),
    ]
    assert run.curves.empty
    export = "export {} --out {} --method "
    assert "nothing is trained" in uqbench(export + "duq", tmp_path / "run", tmp_path, status=2)
    uqbench(export + "softmax", tmp_path / "run", tmp_path / "detector")
    decisions = load_detector(tmp_path / "detector").predict(files)
    assert decisions["prediction"].tolist() == [file.parent.name for file in files]
    np.testing.assert_allclose(decisions["confidence"], confidence, 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("data", "flags", "message"),
    [
        ("given", "", "and 1.000 in another"),
        ("parts", "", "needs its own train and test splits"),
        ("given", "--backbone resnet10t", "does not fit the backbone"),
    ],
)
def test_a_misused_checkpoint_is_refused(
    uqbench, photos, tmp_path, checkpoint, data, flags, message
):
    paths = (photos / data, photos / "scrap", checkpoint[0], tmp_path)
    assert message in uqbench(f"{CHECKPOINT} {flags}", *paths, status=2)


def test_a_checkpoint_needs_ood_data(uqbench, photos, tmp_path, checkpoint):
    command = CHECKPOINT.replace("--ood {} ", "")
    assert "needs --ood" in uqbench(command, photos / "given", checkpoint[0], tmp_path, status=2)
