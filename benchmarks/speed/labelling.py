"""Rounds of labelling on frozen features, and `uqbench select` on a large pool."""

import os
import tempfile
import warnings
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import torch

from uqbench.api.selecting import select
from uqbench.experiment.configured import Labels
from uqbench.experiment.flags import SelectFlags
from uqbench.experiment.preparing import prepare
from uqbench.experiment.schema import Benchmark
from uqbench.fast import prepare_process
from uqbench.jobs.series import cached_rounds, results_of, run_series, series_key
from uqbench.plugins.registry import load_registry
from uqbench.sources.logistic import INVERSE_STRENGTH
from uqbench.sources.opening import open_source
from uqbench.sources.source import Source
from uqbench.store.cache import Cache

from .timing import Work

WIDTH = 384


def embeddings(count: int, classes: int, seed: int) -> dict[str, np.ndarray]:
    """Of length 1, in classes that overlap about as much as Banking77's do."""
    fixed, random = np.random.default_rng(0), np.random.default_rng(seed)
    means, mixing = fixed.normal(size=(classes, 48)), fixed.normal(size=(48, WIDTH)) / 48**0.5
    labels = random.integers(classes, size=count)
    points = (means[labels] + 1.3 * random.normal(size=(count, 48))).astype("f4") @ mixing.astype(
        "f4"
    )
    points += 0.5 * random.standard_normal((count, WIDTH), "f4")
    return {"features": points / np.linalg.norm(points, axis=1, keepdims=True), "labels": labels}


def frozen_source(folder: Path, sets: dict[str, Any], budget: list[int]) -> Source:
    """On features that are given, by their split's name."""
    for name, arrays in sets.items():
        np.savez(folder / f"{name}.npz", **arrays)
    keys = {"train": "train.npz", "test": "test.npz", "backbone": "identity", "active": budget}
    spec = Benchmark.parse(keys | {"validation_size": 0, "independent": True}, "The benchmark")
    registry = load_registry()
    prepared = prepare("features", spec, registry, folder)
    return open_source(prepared, registry, Cache(folder / "cache"), torch.device("cpu"))


def our_curve(source: Source, method: str, seed: int) -> list[float]:
    (series,), configured = source.prepared.series, Labels(source.registry, [], {}).resolve(method)
    run_series(source, series, configured, seed)
    rounds = cached_rounds(source.cache, series_key(source, series, configured, seed))
    return [results_of(each)["accuracy"] for each in rounds]


def their_curve(sets: dict[str, Any], budget: list[int], method: str, seed: int) -> list[float]:
    """The same loop in scikit-activeml, from the same first labels and with the same penalty."""
    from skactiveml import pool
    from skactiveml.classifier import SklearnClassifier
    from sklearn.linear_model import LogisticRegression

    (features, labels), test = sets["train"].values(), sets["test"]
    start, batch, rounds = budget
    strategy = {
        "margin": pool.UncertaintySampling("margin_sampling", random_state=seed),
        "core-set": pool.CoreSet(random_state=seed),
        "badge": pool.Badge(random_state=seed),
        "typiclust": pool.TypiClust(k=20, random_state=seed),
    }[method]
    known, curve = np.full(len(labels), np.nan), []
    asked = np.random.RandomState(seed).permutation(len(labels))[:start]
    for at in range(rounds + 1):
        known[asked] = labels[asked]
        strength = INVERSE_STRENGTH / features[~np.isnan(known)].var(axis=0).sum()
        model = SklearnClassifier(LogisticRegression(C=strength), classes=np.unique(labels))
        with warnings.catch_warnings(action="ignore"):  # of more classes than half the labels
            model.fit(features, known)
        curve.append(
            float((model.predict_proba(test["features"]).argmax(1) == test["labels"]).mean())
        )
        if at < rounds:
            with_model = {"clf": model, "fit_clf": False} if method in ("margin", "badge") else {}
            asked = strategy.query(features, known, batch_size=batch, **with_model)
    return curve


def _sets(count: int) -> dict[str, Any]:
    return {"train": embeddings(count, 77, 1), "test": embeddings(count * 3 // 10, 77, 2)}


def our_rounds(method: str, count: int, budget: list[int]) -> Work:
    """Each call starts from a cache that has the features, and no round."""
    prepare_process()
    folder = tempfile.TemporaryDirectory(prefix="uqbench-speed-")  # lives as long as the work
    source = frozen_source(Path(folder.name), _sets(count), budget)
    for subset in source.prepared.splits.values():
        source.split(subset)

    def work() -> list[float]:
        source.cache = Cache(Path(tempfile.mkdtemp(dir=folder.name)))
        return our_curve(source, method, 0)

    return work


def their_rounds(method: str, count: int, budget: list[int]) -> Work:
    sets = _sets(count)
    return lambda: their_curve(sets, budget, method, 0)


def alike_curves(curves: list[list[float]]) -> None:
    np.testing.assert_allclose(np.mean(curves[0]), np.mean(curves[1]), atol=0.05)


def selecting(method: str, count: int, batch: int) -> Work:
    """From files with 100 classes and as many labels as it chooses, and an empty cache."""
    prepare_process()
    folder = tempfile.TemporaryDirectory(prefix="uqbench-speed-")
    train, pool = (Path(folder.name) / f"{name}.npz" for name in ("train", "pool"))
    np.savez(train, **embeddings(batch, 100, 1))  # type: ignore[arg-type]
    np.savez(pool, features=embeddings(count, 100, 2)["features"])
    flags = SelectFlags(
        train=str(train), pool=[str(pool)], count=batch, method=method, device="cpu"
    )

    def work() -> int:
        os.environ["UQBENCH_CACHE"] = tempfile.mkdtemp(dir=folder.name)
        with redirect_stderr(StringIO()):
            return select({"backbone": "identity"}, flags).rows["path"].nunique()

    return work
