"""Small real files, and the real commands to run on them."""

import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageFilter
from typer.testing import CliRunner

from uqbench import load_run
from uqbench.cli import app
from uqbench.inputs.images.dead_frames import scene

COLOURS = {"=red": (200, 40, 40), "2": (40, 200, 40), "10": (40, 40, 200)}


@pytest.fixture(scope="session")
def uqbench():
    """Runs a command line with `{}` for each path, checks its status, and returns its output."""

    def run(line, *paths, status=0):
        words = shlex.split(line.format(*(shlex.quote(str(path)) for path in paths)))
        with pytest.MonkeyPatch.context() as patch:  # drawing takes longer than all the rest
            patch.setattr("uqbench.report.figures.draw", lambda view: [])
            result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.fixture(scope="session")
def photograph():
    """Writes noisy images of one colour in mixed sizes and formats, two to a part."""
    random = np.random.default_rng(0)

    def write(folder, colour, count, prefix="p"):
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = random.normal(colour, 30, (*random.integers(12, 20, 2), 3)).clip(0, 255)
            name = f"{prefix}{number // 2}_{number % 2}.{('png', 'JPG')[number % 2]}"
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name)

    return write


@pytest.fixture(scope="session")
def photos(tmp_path_factory, photograph):
    """parts/ has class folders, given/ has them under splits, and scrap/ is flat."""
    folder = tmp_path_factory.mktemp("photos")
    for index, (name, colour) in enumerate(COLOURS.items()):
        photograph(folder / "parts" / name, colour, 40, f"c{index}p")
        for split in ("train", "val", "test"):
            photograph(folder / "given" / split / name, colour, 8)
    photograph(folder / "scrap", (200, 200, 40), 10)
    return folder


@pytest.fixture(scope="session")
def measurements(tmp_path_factory):
    """parts.csv has features and labels, and scrap.csv the same columns in another order."""
    folder, random = tmp_path_factory.mktemp("measurements"), np.random.default_rng(0)
    labels = np.arange(300) % 3
    parts = pd.DataFrame(random.normal(4 * np.eye(3)[labels]), columns=["Width", "Mass", "Hue"])
    parts.assign(Label=np.array(["ok", "bent", "007"])[labels]).to_csv(
        folder / "parts.csv", sep=";", decimal=",", index=False
    )
    scrap = pd.DataFrame(random.normal([-9, 0, 9], size=(20, 3)), columns=["hue", "width", "mass"])
    scrap.to_csv(folder / "scrap.csv")
    return folder


@pytest.fixture
def pretrained(tmp_path, monkeypatch):
    """The name of a tiny timm network whose pretrained weights lie in a local file."""
    import timm

    name = "test_resnet.r160_in1k"
    torch.manual_seed(0)
    torch.save(timm.create_model(name).state_dict(), tmp_path / "pretrained.pt")
    settings = replace(timm.get_pretrained_cfg(name), file=str(tmp_path / "pretrained.pt"))
    monkeypatch.setitem(timm.models._registry._model_pretrained_cfgs, name, settings)
    return name


@pytest.fixture(scope="session")
def assert_scores_match():
    """Compares decisions on `dataset`, whose paths start with `prefix`, with the run's samples."""

    def compare(decisions, prefix, run, method, dataset, seed=0):
        run = load_run(run)
        rows = run.samples.query("method == @method and dataset == @dataset and seed == @seed")
        assert len(rows) >= 10
        ours = decisions.set_index("path").loc[[f"{prefix}{name}" for name in rows["id"]]]
        (benchmark,) = run.record.benchmarks.values()
        assert ours["prediction"].tolist() == [benchmark.classes[at] for at in rows["prediction"]]
        for column in ("uncertainty", "confidence"):
            np.testing.assert_allclose(ours[column].astype(float), rows[column], 1e-4, 1e-5)

    return compare


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Pictures with shapes in them: parts/ has classes, new/ more like those, dead/ dead frames."""
    folder, random = tmp_path_factory.mktemp("scenes"), np.random.default_rng(0)

    def write(image, path):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        image.save(folder / path)

    def tinted(colour):
        pixels = np.asarray(scene((48, 36), random))
        return Image.fromarray((0.6 * pixels + 0.4 * np.array(colour)).astype(np.uint8))

    for name, colour in COLOURS.items():
        for number in range(30):
            write(tinted(colour), f"parts/{name}/{number}.png")
        for number in range(4):
            write(tinted(colour), f"new/{name}-{number}.png")
    for number in range(10):
        write(tinted((255, 255, 0)), f"scrap/{number}.png")
    write(Image.new("RGB", (48, 36), (157, 100, 100)), "dead/blank.png")
    write(Image.new("RGB", (48, 36), "white"), "dead/saturated.png")
    write(Image.fromarray(random.integers(0, 256, (36, 48, 3), np.uint8)), "dead/noise.png")
    write(tinted(COLOURS["2"]).filter(ImageFilter.GaussianBlur(3)), "dead/blurred.png")
    return folder


@pytest.fixture(scope="session")
def scene_run(uqbench, scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scene-run")
    command = "run --train {} --ood {} --out {} --methods knn --backbone mlp --epochs 8"
    uqbench(command, scenes / "parts", scenes / "scrap", folder)
    return folder
