"""What a GPU's host would do in a step: `python -m uqbench.benchmarks.speed.dispatches`."""

from typing import Any

import torch

from uqbench.fast import fast_path
from uqbench.networks.architecture import Architecture
from uqbench.plugins.registry import load_registry
from uqbench.training.loop import Trainer
from uqbench.training.recipe import Recipe
from uqbench.training.stand_in import STAND_IN, Counts, stand_in

from . import workloads

NETWORK = "small-resnet"
CHEAP = {"penalty_share": 0.125, "centroid_update": "training-pass"}
STEPS: dict[str, tuple[str, dict[str, Any]]] = {
    "`softmax`": ("softmax", {}),
    "`duq`": ("duq", {}),
    "`duq`, with `penalty_share` and `centroid_update`": ("duq", CHEAP),
    **{f"`{name}`": (name, {}) for name in ("spherical-duq", "sngp", "ddu", "due")},
}


def of_a_step(method: str, **options: Any) -> Counts:
    """On 32 images of FashionMNIST's shape, which take as many operators as any larger batch."""
    with stand_in() as counts:
        train, classes = workloads.split("paper-cnn", 64, STAND_IN), workloads.CLASSES
        backbone = Architecture(name=NETWORK, shape=train.shape, classes=classes).backbone()
        model = load_registry().method(method)(**options).build(backbone, classes)
        trainer = Trainer(model, train, Recipe(batch_size=32, max_gradient_norm=2), seed=0)
        trainer.start()
        with fast_path(model):
            trainer.step()
            counts.reset()
            trainer.step()
    return counts


def without_views(counts: Counts) -> int:
    def is_view(name: str) -> bool:
        operator = getattr(torch.ops.aten, name)
        return any(getattr(operator, each).is_view for each in operator.overloads())

    return sum(count for name, count in counts.operators.items() if not is_view(name))


if __name__ == "__main__":
    print(f"| A step on `{NETWORK}` | Operators, without views | Waits |\n|---|--:|--:|")
    for label, (name, chosen) in STEPS.items():
        step = of_a_step(name, **chosen)
        print(f"| {label} | {without_views(step)} | {len(step.waits)} |")
