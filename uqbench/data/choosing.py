"""The defaults that suit a benchmark's data: network, preprocessing and recipe."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from uqbench.data.preprocessing import Geometry, Preprocessing
from uqbench.data.subset import Subset
from uqbench.errors import BadInput
from uqbench.networks import BUILT_IN, FOR_FEATURES
from uqbench.recipe import Recipe
from uqbench.suite import Benchmark

LARGEST_DEFAULT_SIDE = 64  # for the built-in networks, which are made for small images
DEFAULT_STEPS = 1200
STATISTICS_BYTES = 2**26


@dataclass(frozen=True)
class Network:
    name: str
    pretrained: bool = False
    frozen: bool = False
    own: dict[str, Any] = field(default_factory=dict)
    """timm's preprocessing for it, where its weights were trained with that."""
    largest_side: int = LARGEST_DEFAULT_SIDE


def choose_network(spec: Benchmark, native: tuple[int, ...]) -> Network:
    images = len(native) == 3
    name = (spec.backbone or ("small-cnn" if images else "mlp")).strip()
    name = name.lower() if name.lower() in BUILT_IN else name
    if spec.checkpoint and name in BUILT_IN:
        raise BadInput("With a checkpoint, name the timm network that it is for with --backbone.")
    network = Network(name)
    if name not in BUILT_IN:
        from uqbench import timm_networks  # which takes seconds

        own = timm_networks.configuration(name)
        pretrained = timm_networks.has_weights(name) and not spec.checkpoint
        frozen = pretrained and not spec.fine_tune
        trained = pretrained or bool(spec.checkpoint)
        network = Network(name, pretrained, frozen, own if trained else {}, own["input_size"][1])
    if not images and name not in FOR_FEATURES:
        raise BadInput(f"{name} takes images, but {spec.train} holds features. Use `mlp`.")
    if spec.fine_tune and not network.pretrained:
        raise BadInput(
            "Fine-tuning takes a pretrained backbone, such as resnet18.a1_in1k, and no checkpoint."
        )
    return network


def choose_geometry(spec: Benchmark, network: Network, native: tuple[int, ...]) -> Geometry | None:
    if len(native) == 1:
        if spec.size or spec.resize:
            raise BadInput(f"`size` and `resize` are for images, but {spec.train} holds features.")
        return None
    own = network.own
    if own:
        channels, height, width = own["input_size"]
    else:
        height, width, channels = native
        if max(height, width) > network.largest_side:
            height = width = min(height, width, network.largest_side)
    own_resize = {"squash": "squash", "border": "pad"}.get(own.get("crop_mode", ""), "crop")
    resize = spec.resize or own_resize
    return Geometry.model_validate(
        {
            "height": spec.size or height,
            "width": spec.size or width,
            "channels": channels,
            "resize": resize,
            "crop_fraction": own.get("crop_pct", 1.0) if resize == own_resize else 1.0,
            "interpolation": own.get("interpolation", "bilinear"),
        }
    )


def choose_preprocessing(
    spec: Benchmark, network: Network, geometry: Geometry | None, train: Subset
) -> Preprocessing:
    mean = spec.mean or network.own.get("mean")
    deviation = spec.deviation or network.own.get("std")
    if mean is None or deviation is None:
        measured_mean, measured_deviation = _statistics(train)
        mean, deviation = mean or measured_mean, deviation or measured_deviation
    count = train.data.inputs.shape[-1]
    for key, values in (("mean", mean), ("deviation", deviation)):
        if len(values) not in (1, count):
            kind = "channels" if geometry else "features"
            raise BadInput(f"`{key}` has {len(values)} values, but the inputs have {count} {kind}.")
    if geometry and max(*mean, *deviation) > 1:
        raise BadInput("`mean` and `deviation` are on a scale from 0 to 1: divide by 255.")
    return Preprocessing(
        geometry=geometry,
        mean=tuple(np.broadcast_to(mean, count).tolist()),
        deviation=tuple(np.broadcast_to(deviation, count).tolist()),
    )


def _statistics(train: Subset) -> tuple[list[float], list[float]]:
    """Per channel or feature. Of many images, an evenly spaced sample is enough."""
    inputs = train.data.inputs
    if inputs.ndim == 2:
        values = inputs[train.rows].astype(np.float64)
        mean, deviation = values.mean(axis=0), values.std(axis=0)
    else:
        every = math.ceil(len(train) * inputs[0].nbytes / STATISTICS_BYTES)
        counts = np.zeros((inputs.shape[-1], 256))
        for chunk in train.where(np.arange(0, len(train), every)).chunks():
            counts += [
                np.bincount(chunk[..., c].ravel(), minlength=256) for c in range(len(counts))
            ]
        levels, weights = np.arange(256) / 255, counts / counts.sum(axis=1, keepdims=True)
        mean = (weights * levels).sum(axis=1)
        deviation = np.sqrt((weights * (levels - mean[:, None]) ** 2).sum(axis=1))
    constant = deviation <= 1e-7 * np.abs(mean)
    # Rounded to what the network computes in, so that every machine gets the same cache key.
    return mean.astype("f4").tolist(), np.where(constant, 1, deviation).astype("f4").tolist()


def choose_recipe(spec: Benchmark, network: Network, count: int, where: str) -> Recipe:
    """What the suite says, over a budget of about `DEFAULT_STEPS` steps."""
    given = dict(spec.recipe)
    if spec.epochs:
        given["epochs"] = spec.epochs
    chosen: dict[str, Any] = {"batch_size": 128 if count >= 10_000 else 64, "max_gradient_norm": 2}
    if spec.fine_tune:
        chosen |= {"batch_size": 32, "learning_rate": 0.01, "weight_decay": 1e-4, "epochs": 5}
    recipe = Recipe.parse(chosen | given, f"{where}, recipe")
    if "epochs" in chosen | given:
        return recipe
    epochs = round(DEFAULT_STEPS / max(1, count // recipe.batch_size))
    return recipe.model_copy(update={"epochs": min(100, max(3, epochs))})
