"""The search behind `duq`'s defaults: `python -m uqbench.benchmarks.duq_search`.

Each candidate trains briefly on four benchmarks, with one seed. It is judged on their validation
splits, against OoD sets on which no suite tests `duq`. Trainings are cached, so the command resumes
where it was stopped, and several copies with different `--benchmarks` can share the work.
"""

import argparse
from pathlib import Path
from statistics import fmean
from typing import Any

from uqbench import metrics
from uqbench.experiment.configured import ConfiguredMethod
from uqbench.experiment.preparing import prepare
from uqbench.experiment.schema import Benchmark
from uqbench.fast import prepare_process
from uqbench.jobs.fitted import Fitted
from uqbench.messages.progress import say
from uqbench.plugins.registry import load_registry
from uqbench.sources.opening import open_source
from uqbench.sources.source import Source
from uqbench.store.cache import Cache
from uqbench.training.devices import choose_device, describe_hardware

CIFAR: dict[str, Any] = {"train": "cifar10", "ood": ["tiny-imagenet:validation", "textures-part"]}
BENCHMARKS = {
    "digits": Benchmark(train="digits", ood=["photo-patches:train"]),
    "fashion": Benchmark(train="fashion-mnist", ood=["kmnist"], backbone="small-cnn", epochs=3),
    "cifar10": Benchmark(**CIFAR, backbone="small-resnet", epochs=3),
    "frozen": Benchmark(**CIFAR, backbone="resnet18.a1_in1k", size=64),
}
# The authors' values for CIFAR-10 come first. Without a deviation, centroids start at class means.
CANDIDATES: list[dict[str, float]] = [
    {"length_scale": 0.1, "penalty_weight": 0.5, "centroid_deviation": 0.05},
    {"length_scale": 0.1, "penalty_weight": 0.05},
    {"length_scale": 0.05, "penalty_weight": 0.2},
    {"length_scale": 0.05, "penalty_weight": 0.05},
    {"length_scale": 0.05, "penalty_weight": 0.01},
    {"length_scale": 0.025, "penalty_weight": 0.05},
]
ACCURACY_LOSS = 0.03  # the most that the default may lose against softmax, on any benchmark

Figures = tuple[float, float]


def validate(source: Source, method: str, options: dict[str, Any]) -> Figures:
    """The accuracy, and the mean AUROC over the OoD sets."""
    fitted = Fitted(source, ConfiguredMethod(method=method, options=options, recipe={}), seed=0)
    inside = source.prepared.splits["validation"]
    familiar, _ = fitted.predict(inside)
    right = familiar.log_probabilities.argmax(dim=1).numpy() == inside.labels
    unfamiliar = [fitted.predict(subset)[0].uncertainty for subset in source.prepared.ood.values()]
    return float(right.mean()), fmean(metrics.auroc(familiar.uncertainty, x) for x in unfamiliar)


def chosen(softmax: list[Figures], candidates: list[list[Figures]]) -> int | None:
    """Of those that are accurate enough everywhere, the one with the highest mean AUROC."""
    aurocs = {
        position: fmean(auroc for _, auroc in own)
        for position, own in enumerate(candidates)
        if all(x[0] >= y[0] - ACCURACY_LOSS for x, y in zip(own, softmax, strict=True))
    }
    return max(aurocs, key=aurocs.__getitem__, default=None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--benchmarks", nargs="+", choices=[*BENCHMARKS], default=[*BENCHMARKS])
    names = parser.parse_args().benchmarks
    prepare_process()
    registry, device = load_registry(), choose_device(None)
    prepared = [prepare(name, BENCHMARKS[name], registry, Path.cwd()) for name in names]
    sources = [open_source(each, registry, Cache(), device) for each in prepared]
    rows, figures = [], []
    for method, options in [("softmax", {}), *(("duq", each) for each in CANDIDATES)]:
        figures.append(own := [validate(source, method, options) for source in sources])
        cells = [", ".join([method, *(f"{key} = {value}" for key, value in options.items())])]
        cells += [f"{accuracy:.3f} / {auroc:.3f}" for accuracy, auroc in own]
        rows.append(f"| {' | '.join(cells)} | {fmean(auroc for _, auroc in own):.3f} |")
        say(rows[-1])
    print(f"| Accuracy / AUROC | {' | '.join(names)} | Mean AUROC |")
    print("|---" * (len(names) + 2) + "|", *rows, sep="\n")
    best = chosen(figures[0], figures[1:])
    print(f"\nChosen: {'none is accurate enough' if best is None else CANDIDATES[best]}")
    print(describe_hardware(device))


if __name__ == "__main__":
    main()
