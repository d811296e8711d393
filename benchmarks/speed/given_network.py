"""Post-hoc methods on a trained ResNet-20, beside pytorch-ood and beside plain forward passes."""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import uqbench
from uqbench.networks.published import CLASSIFIERS

from . import workloads
from .textbook import CLASSES
from .timing import Work
from .whole_runs import post_hoc_methods

Counts = dict[str, int]
"""The images of each set. Those under `OUTSIDE` have no labels."""

TESTED = ("near", "far")
OUTSIDE = (*TESTED, "validation_ood")
BATCH = 128
MEAN, DEVIATION = 0.5, 0.25
NEIGHBOURS, DIMENSION, AGREEMENT = 50, 32, 0.001
SEVEN = [
    "softmax", "max-probability", "energy", "knn", "mahalanobis", "relative-mahalanobis", "vim",
]  # fmt: skip


def plain_pass(counts: Counts, copies: int = 1) -> Work:
    """The loop that a user would write, over images that are already preprocessed."""
    network, loaders = _network(), [_loader(*each) for each in _tensors(counts).values()]

    @torch.no_grad()
    def work() -> None:
        for loader in loaders * copies:
            torch.cat([network(inputs) for inputs, _ in loader])

    return work


def pytorch_ood(counts: Counts) -> Work:
    """At its best: one pass fits all the detectors, and `evaluate` caches. Gives the AUROCs."""
    from pytorch_ood import benchmark, detector

    network, sets = _network(), _tensors(counts)
    encoder, head = network[:-1], network[-1]

    class Sets(benchmark.Benchmark):
        ood_names = TESTED

        def train_set(self) -> TensorDataset:
            return TensorDataset(*sets["train"])

        def test_sets(self, known: bool = True, unknown: bool = True) -> list[Any]:
            return [TensorDataset(*sets["test"]) + TensorDataset(*sets[name]) for name in TESTED]

    @torch.no_grad()
    def work() -> list[float]:
        features = torch.cat([encoder(inputs) for inputs, _ in _loader(*sets["train"])])
        fitted = [
            detector.KNN(encoder, NEIGHBOURS),
            detector.Mahalanobis(encoder),
            detector.RMD(encoder),
            detector.ViM(encoder, DIMENSION, head.weight, head.bias),
        ]
        detectors = [x(network) for x in (detector.Entropy, detector.MaxSoftmax)]
        detectors += [detector.EnergyBased(network)]
        detectors += [each.fit_features(features, sets["train"][1]) for each in fitted]
        rows = Sets().evaluate(detectors, {"batch_size": BATCH}, cache=True)
        return [row["AUROC"] for row in rows]

    return work


def seven_compared(counts: Counts) -> Work:
    """Gives the AUROCs in the same order."""
    options = {"knn": {"neighbours": NEIGHBOURS}, "vim": {"dimension": DIMENSION}}
    compare = _comparing(counts, SEVEN, options)

    def work() -> list[float]:
        values = compare().results.set_index(["metric", "ood", "method"])["value"]
        return [values["auroc", name, method] for name in TESTED for method in SEVEN]

    return work


def same_aurocs(results: list[Any]) -> None:
    theirs, ours = (each for each in results if each is not None)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=AGREEMENT)


def all_compared(counts: Counts) -> Work:
    """With `validation_ood` among the sets, each method is tuned on its published grid."""
    return _comparing(counts, post_hoc_methods()[0], {})


def added(counts: Counts, methods: list[str], **keys: Any) -> Work:
    """A suite that has run with `SEVEN`, again with these methods and keys, up to its table."""
    from uqbench.experiment.experiment import Experiment
    from uqbench.experiment.schema import Benchmark, Suite
    from uqbench.fast import prepare_process
    from uqbench.jobs.placement import Placement
    from uqbench.jobs.plan import Plan
    from uqbench.jobs.runner import Runner
    from uqbench.report.terminal import print_summary

    folder = tempfile.TemporaryDirectory(prefix="uqbench-speed-")  # lives as long as the work
    root = Path(folder.name)
    for name, (images, labels) in _images(counts).items():
        known: dict[str, Any] = {} if name in OUTSIDE else {"labels": labels}
        np.savez(root / name, images=images, **known)
    save_file(_network().state_dict(), root / "weights.safetensors")
    spec: dict[str, Any] = {name: f"{name}.npz" for name in counts if name not in TESTED}
    spec |= {"ood": [f"{name}.npz" for name in TESTED], "mean": MEAN, "deviation": DEVIATION}
    spec |= {"backbone": "resnet20", "checkpoint": "weights.safetensors"}
    prepare_process()

    def run(cache: Path, methods: list[str], keys: dict[str, Any]) -> None:
        os.environ.update(UQBENCH_CACHE=str(cache), UQBENCH_OFFLINE="1")
        suite = Suite(benchmarks={"speed": Benchmark.parse(spec | keys, "The benchmark")})
        with redirect_stderr(StringIO()):
            plan = Plan(Experiment("speed", suite, root, methods=methods), workloads.CPU, None)
            result = Runner(plan, Placement("cpu", 0).executor(plan), None).run(together=False)
            print_summary(require_whole(result), StringIO())

    run(root / "cache", SEVEN, {})

    def work() -> None:
        # Linked, so that each round finds the same cache, at no cost.
        again = Path(tempfile.mkdtemp(dir=folder.name)) / "cache"
        run(shutil.copytree(root / "cache", again, copy_function=os.link), methods, keys)

    return work


def _comparing(counts: Counts, methods: list[str], options: dict[str, Any]) -> Callable[[], Any]:
    compare, network = uqbench.compare, _network()
    sets: dict[str, Any] = {k: v[0] if k in OUTSIDE else v for k, v in _tensors(counts).items()}
    ood = {name: sets.pop(name) for name in TESTED}

    def work() -> Any:
        with redirect_stderr(StringIO()):
            run = compare(network, ood=ood, methods=methods, options=options, device="cpu", **sets)
        str(run)  # its table, with the intervals
        return require_whole(run)

    return work


def require_whole(run: Any) -> Any:
    """A skipped method would flatter the time."""
    if problems := [each for each in run.record.problems if each.kind in ("skipped", "failed")]:
        raise RuntimeError(f"The run is incomplete: {problems}")
    return run


def _images(counts: Counts) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """An OoD image is half one class and half another, or has its channels moved."""
    sets = {}
    for seed, (name, count) in enumerate(counts.items(), 1):
        images, labels = workloads.images("paper-resnet18", count, seed)
        if name == "far":
            images = np.roll(images, 1, axis=3)
        elif name in OUTSIDE:
            images[:, 16:] = np.roll(images[:, 16:], 1, axis=0)
        sets[name] = images, np.full(count, -1) if name in OUTSIDE else labels
    return sets


def _tensors(counts: Counts) -> dict[str, tuple[Tensor, Tensor]]:
    return {
        name: (
            torch.from_numpy(images).permute(0, 3, 1, 2).contiguous().div(255).sub_(MEAN)
            / DEVIATION,
            torch.from_numpy(labels),
        )
        for name, (images, labels) in _images(counts).items()
    }


def _loader(inputs: Tensor, labels: Tensor) -> DataLoader[Any]:
    return DataLoader(TensorDataset(inputs, labels), BATCH)


def _network() -> nn.Sequential:
    """Trained for a few steps, and the same in every process."""
    torch.manual_seed(0)
    network = CLASSIFIERS["resnet20"](3, CLASSES)
    optimizer = torch.optim.Adam(network.parameters(), 0.003)
    inputs, labels = _tensors({"train": 60 * 40})["train"]
    for batch, own in zip(inputs.split(40), labels.split(40), strict=True):
        optimizer.zero_grad()
        functional.cross_entropy(network(batch), own).backward()
        optimizer.step()
    assert isinstance(network, nn.Sequential)
    return network.eval()
