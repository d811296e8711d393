"""Detectors that each release exported, one for each of its methods, with their scores."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from uqbench import load_detector
from uqbench.shipping.export import RELEASED

STORED = Path(__file__).parent / "format-1-methods"
DETECTORS = sorted(path.parent for path in STORED.parent.glob("*-methods/*/detector.json"))


@pytest.mark.parametrize("folder", DETECTORS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_detector_keeps_its_scores(folder):
    detector = load_detector(folder, plugins=[*folder.parent.glob("*.py")], device="cpu")
    inputs = folder.parent / ("images.npz" if folder.name.endswith("images") else "features.csv")
    expected = pd.read_csv(folder / "expected.csv", dtype={"prediction": str})
    found = detector.predict(inputs)[expected.columns]
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("method", ["softmax", "knn@duq"])
def test_a_released_run_still_exports_from_its_cache(uqbench, tmp_path, cache, method):
    shutil.copytree(STORED.with_name("format-1-cached"), tmp_path, dirs_exist_ok=True)
    uqbench(f"export {{}} --method {method} --out {{}}", tmp_path / "run", tmp_path / "new")
    new, old = load_detector(tmp_path / "new"), load_detector(STORED / method.replace("@", "-on-"))
    assert new.threshold > old.threshold  # the release's was a rank too low
    rows = (each.predict(STORED / "features.csv").loc[:, :"uncertainty"] for each in (new, old))
    pd.testing.assert_frame_equal(*rows)


def test_export_trusts_the_released_code_that_a_stored_detector_vouches_for():
    releases = {}
    for folder in DETECTORS:
        hashes = json.loads((folder / "detector.json").read_text())["code"]["built_in"]
        releases.setdefault(folder.parent.name, {}).update(hashes)
    assert json.loads(RELEASED.read_text()) == releases
