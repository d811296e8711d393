"""Detectors that each release exported, one for each of its methods, with their scores."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from uqbench import BadInput, Outputs, fit, load_detector
from uqbench.detector.export import RELEASED

STORED = Path(__file__).parent / "format-1-methods"
DETECTORS = sorted(path.parent for path in STORED.parent.glob("*-methods/*/detector.json"))


@pytest.mark.parametrize("folder", DETECTORS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_detector_keeps_its_scores(folder):
    detector = load_detector(folder, plugins=[*folder.parent.glob("*.py")], device="cpu")
    inputs = folder.parent / ("images.npz" if folder.name.endswith("images") else "features.csv")
    expected = pd.read_csv(folder / "expected.csv", dtype={"prediction": str})
    found = detector.predict(inputs)[expected.columns]
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-4, atol=1e-5)


def test_export_trusts_the_released_code_that_a_stored_detector_vouches_for():
    releases = {}
    for folder in DETECTORS:
        hashes = json.loads((folder / "detector.json").read_text())["code"]["built_in"]
        releases.setdefault(folder.parent.name, {}).update(hashes)
    del releases["format-1-methods"]  # whose cache is no longer read
    assert json.loads(RELEASED.read_text()) == releases


def test_a_plugin_that_builds_on_a_built_in_opens_in_a_later_release(write, tmp_path, capsys):
    plugin = write(
        "mine.py", "from uqbench.methods import energy\nclass M(energy.Energy): name = 'm'"
    )
    logits = np.random.default_rng(0).normal(size=(50, 3))
    outputs = Outputs(None, logits, logits.argmax(axis=1))
    (detector := fit("m", validation=outputs, plugins=[plugin])).save(tmp_path)
    stored = json.loads((file := tmp_path / "detector.json").read_text())
    stored["code"]["source"] = "that of the plugin with another energy.py"
    file.write_text(json.dumps(stored))
    with pytest.raises(BadInput, match="differs from the one that was benchmarked"):
        load_detector(tmp_path, [plugin])
    stored["versions"]["uqbench"] = "0.1.0"
    file.write_text(json.dumps(stored))
    assert load_detector(tmp_path, [plugin]).predict(outputs).equals(detector.predict(outputs))
    assert "cannot check that your plugin" in capsys.readouterr().err
