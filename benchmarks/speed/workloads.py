"""The pieces of work that the speed benchmark times. Each function sets one up and returns it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from uqbench import Method, Model, Task
from uqbench.fast import convolution, fast_path, path, prepare_process
from uqbench.inputs.images.geometry import Geometry
from uqbench.inputs.images.kind import Images
from uqbench.inputs.kind import InputKind
from uqbench.inputs.stored_split import StoredSplit
from uqbench.networks.architecture import Architecture
from uqbench.plugins.registry import load_registry
from uqbench.training.inference import evaluating, forward, predict_split
from uqbench.training.loop import Trainer
from uqbench.training.recipe import Recipe

from . import textbook
from .textbook import CLASSES, SETTINGS
from .timing import Work

CPU = torch.device("cpu")
TEXTBOOK: dict[str, type[textbook.DUQ | textbook.Softmax]] = {
    "duq": textbook.DUQ,
    "softmax": textbook.Softmax,
}


def images(network: str, count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A pattern for each class, under noise. Timing needs no real data, only learnable data."""
    setting, random = SETTINGS[network], np.random.default_rng(seed)
    shape = setting.image_size, setting.image_size, len(setting.mean)
    patterns = np.random.default_rng(0).integers(64, size=(CLASSES, *shape), dtype=np.uint8)
    labels = np.arange(count) % CLASSES
    return patterns[labels] + random.integers(192, size=(count, *shape), dtype=np.uint8), labels


def textbook_step(network: str, batch_size: int) -> Work:
    """DUQ's step on a batch that is already loaded."""
    model = textbook.DUQ(network)
    optimizer = textbook.optimizer(model, network)
    data = textbook.Images(*images(network, batch_size), SETTINGS[network])
    batch = next(iter(textbook.loader(data, batch_size, CPU)))
    return lambda: model.step(optimizer, *batch)


def textbook_epoch(
    method: str, network: str, batch_size: int, count: int, device: torch.device
) -> Work:
    model = TEXTBOOK[method](network).to(device)
    optimizer = textbook.optimizer(model, network)
    data = textbook.Images(*images(network, count), SETTINGS[network])
    loader = textbook.loader(data, batch_size, device)
    if device.type == "cuda" and not SETTINGS[network].augmented:
        loader = textbook.loader_on_device(data, batch_size, device)

    def epoch() -> None:
        for batch in loader:
            model.step(optimizer, *(part.to(device, non_blocking=True) for part in batch))

    return epoch


def authors_options(network: str) -> dict[str, Any]:
    """The options under which uqbench's DUQ has exactly the textbook's gradients."""
    setting = SETTINGS[network]
    shared = "penalty_weight", "weight_deviation", "centroid_deviation", "initial_count"
    return {name: getattr(setting, name) for name in shared} | {
        "length_scale": textbook.LENGTH_SCALE,
        "centroid_size": setting.width,
        "centroid_momentum": textbook.CENTROID_MOMENTUM,
        "loss": "kernel",
        "loss_scale": 1 / CLASSES,
    }


def preprocessing(network: str) -> InputKind:
    setting = SETTINGS[network]
    size, channels = setting.image_size, len(setting.mean)
    geometry = Geometry.model_validate({"height": size, "width": size, "channels": channels})
    return Images(geometry=geometry, mean=setting.mean, deviation=setting.deviation)


def split(network: str, count: int, device: torch.device = CPU) -> StoredSplit:
    inputs, labels = images(network, count)
    return StoredSplit(inputs, np.arange(count), labels, preprocessing(network), device)


def recipe(network: str, batch_size: int) -> Recipe:
    setting = SETTINGS[network]
    return Recipe(
        epochs=1,
        batch_size=batch_size,
        learning_rate=textbook.LEARNING_RATE,
        momentum=textbook.MOMENTUM,
        weight_decay=setting.weight_decay,
        schedule="steps",
        crop_padding=4 * setting.augmented,
        flip=setting.augmented,
    )


def model(method: str, network: str, train: StoredSplit, **options: Any) -> Model:
    """An untrained model. DUQ has the authors' options, but for those given."""
    backbone = _architecture(network, train).backbone()
    return _method(method, network, **options).build(backbone, CLASSES)


def uqbench_steps(
    method: str, network: str, batch_size: int, steps: int = 1, without: str = "", **options: Any
) -> Work:
    """Steps of the real training loop, batching included, with one of `TRICKS` off if named."""
    if without != "memory reuse":
        prepare_process()
    _switch_off(without)
    train = split(network, 8 * batch_size)
    trainer = Trainer(
        model(method, network, train, **options), train, recipe(network, batch_size), seed=0
    )
    return steps_of(trainer, steps)


def steps_of(trainer: Trainer, steps: int = 1) -> Work:
    trainer.start()

    def work() -> None:
        with fast_path(trainer.model):
            for _ in range(steps):
                trainer.step()

    return work


def uqbench_epoch(
    method: str, network: str, batch_size: int, count: int, device: torch.device
) -> Work:
    prepare_process()
    train = split(network, count, device)
    trained = model(method, network, train)
    return lambda: Trainer(trained, train, recipe(network, batch_size), seed=0).run()


def uqbench_inference(method: str, network: str, count: int) -> Work:
    """From stored images to checked scores, as `predict_seconds` counts it."""
    prepare_process()
    test = split("paper-cnn", count)
    chosen = load_registry().method(method)()
    chosen.models = [chosen.build(_architecture(network, test).backbone(), CLASSES).eval()]
    fitting = replace(forward(chosen.models[0], test), labels=test.labels)
    with evaluating(*chosen.models):
        chosen.fit_on(Task(CLASSES, (1.0,), lambda name: test, lambda name, member: fitting))

    def work() -> None:
        outputs = forward(chosen.models[0], test)
        predict_split(chosen, test, lambda member: outputs, CLASSES)

    return work


def _method(name: str, network: str, **options: Any) -> Method:
    chosen = authors_options(network) | options if name == "duq" else {}
    return load_registry().method(name)(**chosen)


def _architecture(network: str, data: StoredSplit) -> Architecture:
    return Architecture(name=network, shape=data.shape, classes=CLASSES)


LAYERS: dict[str, Callable[..., Any]] = {
    "batch normalisation": torch.nn.functional.batch_norm,
    "convolution": torch.conv2d,
    "max pooling": torch.nn.functional.max_pool2d,
    "ReLU": torch.nn.functional.relu,
}
TRICKS = ["any own layer", *LAYERS, "the grey-image product", "memory reuse"]


def _switch_off(trick: str) -> None:
    for name, function in LAYERS.items():
        if trick in (name, "any own layer"):
            path.FOR_INPUT_GRADIENTS[function] = path.FOR_GRADIENTS.get(function, function)
    if trick == "the grey-image product":
        convolution.MOST_CHANNELS_FOR_PRODUCT = 0
