"""What DUQ's cheaper recipes lose on validation data: `python -m uqbench.benchmarks.speed.recipes`.

Each recipe trains on the quick suite's `fashion` and `moons`. No test input is scored. Trainings
are cached, so the command resumes where it was stopped.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from uqbench import metrics
from uqbench.experiment.configured import ConfiguredMethod
from uqbench.experiment.preparing import prepare
from uqbench.experiment.schema import built_in_suites, read_suite
from uqbench.fast import prepare_process
from uqbench.jobs.fitted import Fitted
from uqbench.messages.progress import say
from uqbench.plugins.registry import load_registry
from uqbench.sources.trained import Trained
from uqbench.store.cache import Cache
from uqbench.training.devices import choose_device, describe_hardware

# On FashionMNIST. The moons have the authors' hyperparameters.
FASHION = {"penalty_weight": 0.05, "centroid_momentum": 0.99, "weight_deviation": 0.05}
ONE_PASS = {"centroid_update": "training-pass"}
RECIPES: dict[str, dict[str, Any]] = {
    "exact": {},
    "no-penalty": ONE_PASS | {"penalty_weight": 0},
    "eighth-of-batch": ONE_PASS | {"penalty_share": 0.125},
    "every-4th-step": ONE_PASS | {"penalty_every": 4},
}
VALIDATION_OOD = {"fashion": "cifar10:train", "moons": "far-from-moons:train"}
OOD_INPUTS = 5000
MOONS_SEEDS = 7
# What a good approximation may lose against the exact recipe.
ACCURACY_LOSS, AUROC_LOSS, FAR_SHARE_GAIN = 0.005, 0.01, 0.05


def source_of(benchmark: str) -> Trained:
    spec = read_suite(built_in_suites()["quick"]).benchmarks[benchmark]
    spec = spec.model_copy(update={"validation_ood": VALIDATION_OOD[benchmark]})
    prepared = prepare(benchmark, spec, load_registry(), Path.cwd())
    return Trained(prepared, load_registry(), Cache(), choose_device(None))


def validate(source: Trained, options: dict[str, Any], seed: int) -> tuple[float, float, float]:
    """Accuracy, AUROC, and the share of OoD inputs held with a confidence above one half."""
    prepared = source.prepared
    suited = source.registry.datasets[prepared.spec.train].defaults.get("options", {})
    duq = ConfiguredMethod(method="duq", options=suited.get("duq", FASHION) | options, recipe={})
    fitted = Fitted(source, duq, seed)
    inside, outside = prepared.splits["validation"], prepared.splits["validation_ood"]
    familiar, _ = fitted.predict(inside)
    unfamiliar, _ = fitted.predict(outside.where(np.arange(min(OOD_INPUTS, len(outside)))))
    assert unfamiliar.confidence is not None
    return (
        float((familiar.log_probabilities.argmax(dim=1).numpy() == inside.labels).mean()),
        metrics.auroc(familiar.uncertainty, unfamiliar.uncertainty),
        float((unfamiliar.confidence > 0.5).double().mean()),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--recipes", nargs="+", choices=list(RECIPES), default=list(RECIPES))
    arguments = parser.parse_args()
    prepare_process()
    fashion, moons = source_of("fashion"), source_of("moons")
    rows, reference = [], None
    for name in dict.fromkeys(["exact", *arguments.recipes]):
        seeds = np.array([validate(fashion, RECIPES[name], s) for s in range(arguments.seeds)])
        far = float(np.median([validate(moons, RECIPES[name], s)[2] for s in range(MOONS_SEEDS)]))
        accuracy, auroc, _ = seeds.mean(axis=0)
        reference = reference or (accuracy, auroc, far)
        passes = (
            accuracy >= reference[0] - ACCURACY_LOSS
            and auroc >= reference[1] - AUROC_LOSS
            and far <= reference[2] + FAR_SHARE_GAIN
        )
        each = ", ".join(f"{value:.3f}" for value in seeds[:, 1])
        rows.append(
            f"| {name} | {accuracy:.4f} | {auroc:.3f} ({each}) | {far:.3f} "
            f"| {'yes' if passes else 'no'} |"
        )
        say(rows[-1])
    print("| Recipe | Accuracy | AUROC (each seed) | Moons: far points held | Close to the exact |")
    print("|---|---|---|---|---|", *rows, sep="\n")
    print(f"\n{describe_hardware(fashion.device)}")


if __name__ == "__main__":
    main()
