"""What a GPU's host would do in a step: `python -m uqbench.benchmarks.speed.dispatches`."""

import torch

from uqbench.fast import fast_path
from uqbench.networks.architecture import Architecture
from uqbench.plugins.registry import load_registry
from uqbench.training.loop import Trainer
from uqbench.training.recipe import Recipe
from uqbench.training.stand_in import STAND_IN, Counts, stand_in

from . import workloads


def of_a_step(method: str) -> Counts:
    """With the method's defaults, on `small-cnn` and 128 images of FashionMNIST's shape."""
    with stand_in() as counts:
        train, classes = workloads.split("paper-cnn", 256, STAND_IN), workloads.CLASSES
        backbone = Architecture(name="small-cnn", shape=train.shape, classes=classes).backbone()
        model = load_registry().method(method)().build(backbone, classes)
        trainer = Trainer(model, train, Recipe(max_gradient_norm=2), seed=0)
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
    print("| Step | Operators, without views | Waits |\n|---|--:|--:|")
    for label in ("softmax", "duq", "spherical-duq"):
        step = of_a_step(label)
        print(f"| `{label}` | {without_views(step)} | {len(step.waits)} |")
