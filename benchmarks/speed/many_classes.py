"""DUQ on 1,000 synthetic classes: `python -m uqbench.benchmarks.speed.many_classes`.

It prints what the smaller default centroids do to accuracy and AUROC. The row `many-classes` of
the speed benchmark times the same steps. A class is a tile of random colours, repeated under noise,
and the OoD images are of other tiles.
"""

import argparse
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from uqbench import Method, Task, metrics
from uqbench.experiment.choosing import choose_recipe
from uqbench.experiment.schema import Benchmark
from uqbench.fast import prepare_process
from uqbench.inputs.images.geometry import Geometry
from uqbench.inputs.images.kind import Images
from uqbench.inputs.stored_split import StoredSplit
from uqbench.networks.architecture import Architecture
from uqbench.plugins.registry import load_registry
from uqbench.training.devices import describe_hardware
from uqbench.training.inference import forward, predict_split
from uqbench.training.loop import Trainer
from uqbench.training.recipe import Recipe

from .timing import Work
from .workloads import CPU, steps_of

CLASSES, NETWORK, SIZE, TILE = 1000, "small-resnet", 32, 4
DEVIATION = (0.25,) * 3
METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "softmax": ("softmax", {}),
    "duq": ("duq", {}),
    "spherical-duq": ("spherical-duq", {}),
    "spherical-duq, largest_centroid = 0": ("spherical-duq", {"largest_centroid": 0}),
    "spherical-duq, penalty_weight = 0": ("spherical-duq", {"penalty_weight": 0}),
}


def images(count: int, seed: int, tiles_seed: int = 0) -> StoredSplit:
    tiles = np.random.default_rng(tiles_seed).integers(64, size=(CLASSES, TILE, TILE, 3))
    patterns = np.tile(tiles.astype(np.uint8), (1, SIZE // TILE, SIZE // TILE, 1))
    labels = np.arange(count) % CLASSES
    noise = np.random.default_rng(seed).integers(
        192, size=(count, *patterns[0].shape), dtype=np.uint8
    )
    geometry = Geometry(height=SIZE, width=SIZE, channels=3)
    scaling = Images(geometry=geometry, mean=(0.5,) * 3, deviation=DEVIATION)
    return StoredSplit(patterns[labels] + noise, np.arange(count), labels, scaling, CPU)


def untrained(label: str, train: StoredSplit, recipe: Recipe) -> tuple[Method, Trainer]:
    prepare_process()
    torch.manual_seed(0)
    name, options = METHODS[label]
    method = load_registry().method(name)(**options)
    backbone = Architecture(name=NETWORK, shape=train.shape, classes=CLASSES).backbone()
    method.models = [method.build(backbone, CLASSES)]
    return method, Trainer(method.models[0], train, recipe, seed=0)


def step(label: str, batch_size: int) -> Work:
    _, trainer = untrained(label, images(CLASSES, seed=1), Recipe(batch_size=batch_size))
    return steps_of(trainer)


def quality(label: str, per_class: int, epochs: int) -> tuple[float, float]:
    """Accuracy, and AUROC against unseen classes."""
    train = images(per_class * CLASSES, seed=1)
    recipe = choose_recipe(Benchmark(train="synthetic", epochs=epochs), len(train), "The benchmark")
    method, trainer = untrained(label, train, recipe)
    trainer.run()
    seen = replace(forward(trainer.model.eval(), train), labels=torch.arange(len(train)) % CLASSES)
    method.fit_on(Task(CLASSES, DEVIATION, lambda _: train, lambda *_: seen))

    def predicted(split: StoredSplit) -> tuple[np.ndarray, torch.Tensor]:
        outputs = forward(trainer.model, split)
        prediction = predict_split(method, split, lambda member: outputs, CLASSES)
        return prediction.log_probabilities.argmax(dim=1).numpy(), prediction.uncertainty

    classes, familiar = predicted(images(3 * CLASSES, seed=2))
    _, unfamiliar = predicted(images(3 * CLASSES, seed=3, tiles_seed=4))
    right = classes == np.arange(len(classes)) % CLASSES
    return float(right.mean()), metrics.auroc(familiar, unfamiliar)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--per-class", type=int, default=20)
    parser.add_argument("--epochs", type=int, default=2)
    arguments = parser.parse_args()
    print("| Method | Accuracy | AUROC |\n|---|--:|--:|")
    for label in METHODS:
        accuracy, auroc = quality(label, arguments.per_class, arguments.epochs)
        print(f"| {label} | {accuracy:.3f} | {auroc:.3f} |", flush=True)
    print(f"\n{describe_hardware(CPU)}")


if __name__ == "__main__":
    main()
