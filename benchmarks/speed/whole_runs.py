"""Whole runs for the speed benchmark: `uqbench run` from an empty cache to the report."""

import json
import os
import shutil
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np

from uqbench import PostHoc
from uqbench.plugins.registry import load_registry

from . import workloads
from .timing import Work

SUITE = """
methods = {methods}

[benchmarks.speed]
train = "fashion-mnist"
ood = ["mnist"]
backbone = "small-cnn"
epochs = {epochs}
validation_size = {validation}
"""
# Stand-ins for the real files, and each one's size beside the training set's.
FILES = {"fashion-mnist-train": 1, "fashion-mnist-test": 1 / 6, "mnist-test": 1 / 6}


def post_hoc_methods() -> tuple[list[str], list[str]]:
    """Those that need only the features and the logits, and all of them."""
    methods = {
        n: m
        for n, m in load_registry().methods.items()
        if issubclass(m, PostHoc) and not m.selects_only
    }
    return [n for n, m in methods.items() if not {"inputs", "layers"} & {*m.needs}], [*methods]


def run(methods: list[str], images: int, epochs: int) -> Work:
    # Imported here, to stay out of the other rows' memory and off this one's clock.
    from uqbench import cli
    from uqbench.report import figures  # noqa: F401

    folder = tempfile.TemporaryDirectory(prefix="uqbench-speed-")  # lives as long as the work
    root = Path(folder.name)
    for seed, (stem, share) in enumerate(FILES.items()):
        inputs, labels = workloads.images("paper-cnn", round(share * images), seed)
        np.savez(root / f"{stem}.npz", images=inputs[..., 0], labels=labels)
    suite = root / "speed.toml"
    suite.write_text(
        SUITE.format(methods=json.dumps(methods), epochs=epochs, validation=images // 12)
    )

    def work() -> None:
        scratch = Path(folder.name) / "scratch"
        os.environ.update(UQBENCH_DATA=str(root), UQBENCH_CACHE=str(scratch / "cache"))
        os.environ.update(UQBENCH_OFFLINE="1")
        sys.argv = ["uqbench", "run", str(suite), "--device", "cpu", "--out", str(scratch / "run")]
        sys.argv += ["--workers", "0"]  # so that the peak memory is this process's
        printed = StringIO()
        try:
            with redirect_stdout(printed), redirect_stderr(printed):
                cli.main()
        except SystemExit as ending:
            if ending.code:
                raise RuntimeError(f"The run failed:\n{printed.getvalue()}") from None
        # A skipped method would flatter the time.
        problems = json.loads((scratch / "run" / "run.json").read_text())["problems"]
        if any(problem["kind"] in ("skipped", "failed") for problem in problems):
            raise RuntimeError(f"The run is incomplete: {problems}")
        shutil.rmtree(scratch)

    return work
