"""The quick suite as users get it: from a wheel, and on real data."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import KDTree

from uqbench import load_run

pytestmark = pytest.mark.slow(seconds=250)

PROJECT = Path(__file__).parents[2]
SOURCES = ("uqbench", "methods", "datasets", "benchmarks")


@pytest.fixture(scope="module")
def installed(tmp_path_factory, shared_cache):
    """The wheel, and the run of `quick` that it makes in a new environment, without data."""
    folder = tmp_path_factory.mktemp("wheel")
    for name in SOURCES:
        shutil.copytree(PROJECT / name, folder / "source" / name)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(PROJECT / name, folder / "source")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", folder, folder / "source"], check=True)
    (wheel,) = folder.glob("*.whl")
    venv.create(folder / "env")
    python = folder / "env/bin/python"
    subprocess.run([*pip, "--python", python, "install", "--no-deps", wheel], check=True)
    # Gigabytes of dependencies are borrowed. A path entry runs no .pth file, so the checkout's
    # editable install stays out of sight.
    (packages,) = folder.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(str(Path(np.__file__).parents[1]))
    unset = ("UQBENCH_WORKERS", "PYTHONPATH")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment["UQBENCH_CACHE"] = str(shared_cache)
    command = [folder / "env/bin/uqbench", "run", "quick"]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return wheel, load_run(folder / "reports/quick")


def test_the_wheel_holds_every_source_file_under_one_name(installed):
    names = set(zipfile.ZipFile(installed[0]).namelist())
    expected = {
        f"uqbench/{file.relative_to(PROJECT).as_posix().removeprefix('uqbench/')}"
        for source in SOURCES
        for file in (PROJECT / source).rglob("*.*")
        if "__pycache__" not in file.parts
    }
    assert {name for name in names if ".dist-info/" not in name} == expected


def test_without_data_it_runs_the_embedded_part(installed):
    record = installed[1].record
    assert list(record.benchmarks) == ["moons", "digits"]
    assert [(problem.kind, problem.benchmark) for problem in record.problems] == [
        ("skipped", "fashion")
    ]
    assert installed[1].results.query("metric == 'accuracy'")["value"].min() > 0.95


def test_on_the_moons_duq_is_certain_only_near_the_data_and_the_ensemble_far_from_it(installed):
    run = installed[1]
    distances, _ = KDTree(run.points[["x", "y"]]).query(run.maps[["x", "y"]])

    def share(method, where, confidence):
        rows = run.maps[where & (run.maps["method"] == method)]
        return np.median((rows["confidence"] > confidence).groupby(rows["seed"]).mean())

    assert share("duq", distances > 0.5, 0.5) < 0.15
    assert share("duq", distances < 0.05, 0.5) > 0.8
    assert share("ensemble", distances > 0.5, 0.95) > 0.8


@pytest.fixture
def on_fashion(bench, real_data):
    """Gives the results of some methods on quick's `fashion`, with the given changes to it."""
    real_data("fashion-mnist-train", "fashion-mnist-test", "mnist-test", "notmnist-test")
    text = (PROJECT / "benchmarks/quick.toml").read_text("utf-8")

    def run(methods, **changes):
        keys = tomllib.loads(text)["benchmarks"]["fashion"] | changes
        lines = [f"benchmarks.fashion.{key} = {json.dumps(value)}" for key, value in keys.items()]
        results = bench("\n".join(lines), methods=methods).results
        return results.set_index(["method", "ood", "metric"])["value"]

    return run


def test_on_fashion_the_classifier_is_accurate_and_its_features_tell_digits_apart(on_fashion):
    value = on_fashion(["softmax", "mahalanobis"])
    assert value["softmax", "", "accuracy"] >= 0.90
    assert value["mahalanobis", "mnist", "auroc"] >= 0.97


def test_on_fashion_duq_keeps_up_with_the_classifier_and_tells_digits_apart(on_fashion):
    # With quick's own size and epochs, DUQ takes five minutes on one core.
    value = on_fashion(["softmax", "duq"], size=14, epochs=1)
    assert value["softmax", "", "accuracy"] >= 0.85
    assert value["duq", "", "accuracy"] >= value["softmax", "", "accuracy"] - 0.02
    assert value["duq", "mnist", "auroc"] >= 0.88
