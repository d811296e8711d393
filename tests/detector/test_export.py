import json
import shlex
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from uqbench import BadInput, load_detector, load_run

PLUGIN = """
from uqbench import PostHoc

class Spread(PostHoc):
    name = "spread"
    power: float = 2.0

    def fit(self, train):
        self.centre = train.features.mean(dim=0)

    def uncertainty(self, outputs):
        return -(outputs.features - self.centre).abs().pow(self.power).sum(dim=1)

class Opaque(Spread):
    name = "opaque"

    def fit(self, train):
        super().fit(train)
        self.extra = object()
"""
SUITE = """
methods = {methods}
seeds = {seeds}
[benchmarks.parts]
train = "{data}/parts.csv"
ood = "{data}/scrap.csv"
epochs = 8
"""


def write_suite(folder, data, methods, seeds=1, more=""):
    text = SUITE.format(methods=json.dumps(methods), seeds=seeds, data=data)
    (folder / "suite.toml").write_text(text + more)
    return folder / "suite.toml"


@pytest.fixture(scope="module")
def run(uqbench, measurements, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    (folder / "mine.py").write_text(PLUGIN)
    methods = ["softmax", "ensemble", "mahalanobis", "duq", "mahalanobis@duq", "spread@duq"]
    more = "[options.spread]\npower = 1.5\n[options.duq]\ntune.length_scale = [0.2, 0.4]\n"
    suite = write_suite(folder, measurements, methods, 2, more)
    uqbench("run {} --plugin {} --out {}", suite, folder / "mine.py", folder / "run")
    return folder / "run"


@pytest.mark.parametrize("keep", [0.95, 0.99])
def test_without_a_method_the_recommended_one_is_exported(uqbench, run, tmp_path, keep):
    printed = uqbench(f"export {{}} --keep {keep} --out {{}}", run, tmp_path)
    method = json.loads((tmp_path / "detector.json").read_text())["method"]
    assert method == load_run(run).recommended()
    assert f"Recommended detector: {method}, because" in printed
    assert ("It takes 99 to promise" in printed) == (keep == 0.99)


@pytest.mark.parametrize(
    "method",
    ["softmax", "ensemble", "mahalanobis", "duq", "mahalanobis@duq", "spread", "spread@duq"],
)
def test_exported_scores_match_the_run(
    uqbench, run, measurements, tmp_path, assert_scores_match, method
):
    uqbench(f"export {{}} --method {method} --seed 1 --out {{}}", run, tmp_path)
    detector = load_detector(tmp_path, [run.parent / "mine.py"] if "spread" in method else [])
    for name in ("parts", "scrap"):
        path = measurements / f"{name}.csv"
        assert_scores_match(detector.predict(path), f"{path}:", run, method, name, seed=1)


def test_the_summary_says_what_the_threshold_does_on_the_test_sets(uqbench, run, tmp_path):
    printed = uqbench("export {} --method Softmax --keep 0.5 --out {}", run, tmp_path)
    rows = load_run(run).samples.query("method == 'softmax' and seed == 0")
    accepted = rows["uncertainty"] <= load_detector(tmp_path).threshold
    assert "validation: keeps 13 of 24" in printed
    assert f"parts (test): keeps {accepted[~rows['is_ood']].sum()} of 60" in printed
    assert f"scrap (OoD): rejects {(~accepted[rows['is_ood']]).sum()} of 20" in printed


def test_a_plugin_is_named_and_must_be_the_same(uqbench, run, measurements, tmp_path):
    assert "plugin that defines spread" in uqbench(
        "export {} --method spread --out {}", run, tmp_path
    )
    assert {file.suffix for file in tmp_path.glob("[!.]*")} == {".json", ".safetensors"}
    paths = (tmp_path, measurements / "scrap.csv")
    assert "'spread' (the run had mine.py)" in uqbench("predict {} {}", *paths, status=2)
    (tmp_path / "edited.py").write_text(PLUGIN.replace("return -", "return "))
    with pytest.raises(BadInput, match="differs from the one that was benchmarked"):
        load_detector(tmp_path, [tmp_path / "edited.py"])


@pytest.mark.slow
def test_a_new_process_needs_neither_run_nor_cache(
    uqbench, run, measurements, tmp_path, monkeypatch, assert_scores_match
):
    copy = shutil.copytree(run, tmp_path / "run")
    uqbench("export {} --method spread --out {}", copy, tmp_path / "exported")
    shutil.rmtree(copy)
    moved = (tmp_path / "exported").rename(tmp_path / "moved")
    monkeypatch.setenv("UQBENCH_CACHE", str(tmp_path / "no-cache"))
    scrap, plugin = measurements / "scrap.csv", shutil.copy(run.parent / "mine.py", tmp_path)
    command = [sys.executable, "-m", "uqbench", "predict", moved, scrap, "--plugin", plugin]
    (tmp_path / "out.csv").write_bytes(subprocess.check_output(command))
    decisions = pd.read_csv(tmp_path / "out.csv", dtype={"prediction": str})
    assert_scores_match(decisions, f"{scrap}:", run, "spread", "scrap")
    assert not (tmp_path / "no-cache").exists()


@pytest.mark.parametrize("lost", ["networks", "fits", "scores", "damaged"])
def test_the_printed_command_rebuilds_lost_weights(uqbench, measurements, tmp_path, cache, lost):
    suite = write_suite(tmp_path, measurements, ["softmax"])
    uqbench("run {} --out {}", suite, tmp_path / "run")
    if lost == "damaged":
        next(cache.glob("networks/*/weights.safetensors")).write_bytes(b"cut short")
    else:
        shutil.rmtree(cache / lost)
    export = ("export {} --method softmax --out {}", tmp_path / "run", tmp_path / "detector")
    program, *words = shlex.split(uqbench(*export, status=2).splitlines()[-1])
    assert program == "uqbench"
    uqbench(shlex.join(words))
    assert "validation: keeps 24 of 24" in uqbench(*export)


def test_a_second_export_replaces_only_the_first(uqbench, run, tmp_path):
    (tmp_path / "mine.safetensors").write_text("the user's")
    for method in ("duq", "softmax", "softmax"):
        uqbench(f"export {{}} --method {method} --out {{}}", run, tmp_path)
    weights = json.loads((tmp_path / "detector.json").read_text())["weights"]
    assert {file.name for file in tmp_path.glob("*.safetensors")} == {weights, "mine.safetensors"}
    (tmp_path / "detector.json").write_text("{}")
    assert "another --out" in uqbench("export {} --method duq --out {}", run, tmp_path, status=2)
    assert (tmp_path / "detector.json").read_text() == "{}"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method mahalanobs", "Did you mean 'mahalanobis'"),
        ("--method duq --keep 95", "such as 0.95"),
        ("--method duq --keep nan", "such as 0.95"),
        ("--method duq --seed 2", "no seed 2, only [0, 1]"),
        ("--method duq --benchmark other", "Unknown benchmark"),
        ("--method opaque", "cannot be saved without code"),
    ],
)
def test_wrong_requests_are_explained(uqbench, run, tmp_path, flags, message):
    assert message in uqbench(f"export {{}} --out {{}} {flags}", run, tmp_path / "d", status=2)
    assert not (tmp_path / "d").exists()


def test_a_threshold_needs_validation_data(uqbench, measurements, tmp_path):
    suite = write_suite(tmp_path, measurements, ["softmax"], more="validation_size = 0")
    uqbench("run {} --out {}", suite, tmp_path)
    refusal = uqbench("export {} --method softmax --out {}", tmp_path, tmp_path / "d", status=2)
    assert "no validation split" in refusal


@pytest.mark.slow
def test_a_method_of_a_merged_run_keeps_its_own_preprocessing(
    uqbench, photos, tmp_path, assert_scores_match
):
    command = "run --train {} --ood {} --out {} --backbone mlp --size 8 --epochs 8 --methods "
    for method, flags in (("softmax", ""), ("knn", "--mean 0.1")):
        uqbench(f"{command}{method} {flags}", photos / "parts", photos / "scrap", tmp_path / method)
    uqbench("report {} {} --out {}", tmp_path / "softmax", tmp_path / "knn", tmp_path / "both")
    uqbench("export {} --method knn --out {}", tmp_path / "both", tmp_path / "detector")
    decisions = load_detector(tmp_path / "detector").predict(photos / "scrap")
    assert_scores_match(decisions, f"{photos}/scrap/", tmp_path / "both", "knn", "scrap")
