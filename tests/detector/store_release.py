"""Stores a tiny detector of each method with its scores, and vouches for today's methods.

    python tests/detector/store_release.py FOLDER

The folder's name becomes a key of `released.json`. `test_releases.py` checks each `*-methods`.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from uqbench import load_detector
from uqbench.cli import app
from uqbench.detector.export import RELEASED
from uqbench.detector.folder import built_in_code
from uqbench.plugins.registry import load_registry

COLUMNS = ["prediction", "confidence", "uncertainty", "accepted"]
ON_IMAGES = ["duq", "spherical-duq", "rankfeat"]
SUITE = """
options.sngp.random_features = 16
options.swag = {{ iterates = 3, samples = 3 }}

[benchmarks.features]
train = "train.csv"
ood = ["ood.csv"]
auxiliary = "other.csv"
backbone = "paper-mlp"
epochs = 20
methods = {methods}

[benchmarks.images]
train = "train.npz"
ood = ["ood.npz"]
backbone = "small-cnn"
epochs = 20
methods = {on_images}
options.duq.centroid_size = 4
options.spherical-duq.centroid_size = 4
"""


def uqbench(*words):
    app([str(word) for word in words], standalone_mode=False)


def write_data(scratch, folder):
    """Three classes and outliers, as measurements and as images. A few of each are the inputs."""
    random, labels = np.random.default_rng(0), np.arange(300) % 3
    centres = {"train": 4 * np.eye(3)[labels], "ood": [[-6, 0, 6]] * 40, "other": [[6, -6, 0]] * 64}
    rows = {name: random.normal(each).round(3) for name, each in centres.items()}
    rows["inputs"] = np.concatenate([rows["train"][:6] + 0.1, rows["ood"][:2]])
    for name, values in rows.items():
        files = [scratch / f"{name}.csv", scratch / f"{name}.npz"]
        if name == "inputs":
            files = [folder / "features.csv", folder / "images.npz"]
        known = {"labels": labels} if name == "train" else {}
        table = pd.DataFrame(values, columns=["width", "mass", "hue"])
        (table.assign(label=labels) if known else table).to_csv(files[0], index=False)
        pixels = random.normal(128 + 16 * values[:, None, None], 8, (len(values), 8, 8, 3))
        np.savez(files[1], images=pixels.clip(0, 255).astype(np.uint8), **known)


def store(run, benchmark, method, out, inputs):
    uqbench("export", run, "--benchmark", benchmark, "--method", method, "--out", out)
    found = load_detector(out, device="cpu").predict(inputs)
    found[COLUMNS].to_csv(out / "expected.csv", index=False)


if __name__ == "__main__":
    folder, methods = (
        Path(sys.argv[1]),
        sorted(x for x, kind in load_registry().methods.items() if not kind.selects_only),
    )
    labels = [*(x for x in methods if x != "rankfeat"), "knn@duq"]  # which needs feature maps
    folder.mkdir()
    with tempfile.TemporaryDirectory() as name:
        scratch, run = Path(name), Path(name) / "run"
        os.environ["UQBENCH_CACHE"] = str(scratch / "cache")
        write_data(scratch, folder)
        (scratch / "suite.toml").write_text(SUITE.format(methods=labels, on_images=ON_IMAGES))
        uqbench("run", scratch / "suite.toml", "--out", run, "--workers", 0)
        for label in labels:
            out = folder / label.replace("@", "-on-")
            store(run, "features", label, out, folder / "features.csv")
        for label in ON_IMAGES:
            store(run, "images", label, folder / f"{label}-on-images", folder / "images.npz")
    releases = json.loads(RELEASED.read_text()) | {folder.name: built_in_code(methods)}
    RELEASED.write_text(json.dumps(releases, indent=1) + "\n")
