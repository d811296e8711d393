"""Detectors that release 9d08882 exported, one for each of its methods, with their scores."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from uqbench import load_detector
from uqbench.shipping.export import RELEASED

STORED = Path(__file__).parent / "format-1-methods"


@pytest.mark.parametrize("name", sorted(p.parent.name for p in STORED.glob("*/detector.json")))
def test_a_stored_detector_keeps_its_scores(name):
    detector = load_detector(STORED / name, plugins=[STORED / "spread.py"], device="cpu")
    inputs = STORED / ("images.npz" if name.endswith("images") else "features.csv")
    expected = pd.read_csv(STORED / name / "expected.csv", dtype={"prediction": str})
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
    stored = [json.loads(path.read_text()) for path in STORED.glob("*/detector.json")]
    hashes = {name: code for each in stored for name, code in each["code"]["built_in"].items()}
    assert json.loads(RELEASED.read_text())["9d08882"] == hashes
