import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def blobs():
    """Call it for a table of four overlapping classes, which lie class by class as in a folder."""

    def draw(count, seed=0):
        random, labels = np.random.default_rng(seed), np.arange(count) * 4 // count
        points = random.normal(2.5 * np.eye(4, 6)[labels]).round(5)
        return pd.DataFrame(points, columns=[*"uvwxyz"]).assign(label=np.array([*"abcd"])[labels])

    return draw


@pytest.fixture
def active(bench, blobs, tmp_path):
    """Run rounds on frozen rows, which takes a logistic regression each."""

    def run(methods, budget=(8, 6, 2), keys="", train=None, **flags):
        (blobs(120) if train is None else train).to_csv(tmp_path / "train.csv", index=False)
        blobs(80, seed=1).to_csv(tmp_path / "test.csv", index=False)
        backbone = "" if "backbone" in keys else "backbone = 'identity'"
        return bench(
            f"""
            methods = {methods}
            [benchmarks.rows]
            train = "train.csv"
            test = "test.csv"
            active = {{ start = {budget[0]}, batch = {budget[1]}, rounds = {budget[2]} }}
            {backbone}
            {keys}
            """,
            **{"max_steps": 20} | flags,
        )

    return run
