"""The defaults that suit a benchmark's data: network, preprocessing and recipe."""

import glob
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.experiment.schema import MAX_SEEDS, Benchmark
from uqbench.inputs.outputs.checking import OutputsLayout
from uqbench.inputs.reader import natural_order
from uqbench.inputs.subset import Subset
from uqbench.interface.preprocessing import Geometry, Preprocessing
from uqbench.messages.errors import BadInput
from uqbench.networks import own_files
from uqbench.networks.architecture import Architecture, is_own, timm_models
from uqbench.networks.built_in import BUILT_IN, FOR_FEATURES, IDENTITY
from uqbench.networks.checkpoints import read_checkpoint
from uqbench.networks.loading import first_channels
from uqbench.training.recipe import Recipe

LARGEST_DEFAULT_SIDE = 64  # for the built-in networks, which are made for small images
LARGEST_OWN_SIDE = 224  # for a network from the user's file
DEFAULT_STEPS = 1200
STATISTICS_BYTES = 2**26
AS_GIVEN = Preprocessing(geometry=None, mean=(), deviation=())


@dataclass(frozen=True)
class NetworkChoice:
    name: str
    pretrained: bool = False
    frozen: bool = False
    own: dict[str, Any] = field(default_factory=dict)
    """timm's preprocessing for it, where its weights were trained with that."""
    largest_side: int = LARGEST_DEFAULT_SIDE
    checkpoints: tuple[Path, ...] = ()
    file: Path | None = None
    channels: int | None = None
    """Those that its first layer takes, where that is fixed."""
    outputs: OutputsLayout | None = None
    """Set if there is no network, and the data holds its outputs."""

    @property
    def seen_the_data(self) -> bool:
        return bool(self.checkpoints or self.outputs)

    @property
    def from_timm(self) -> bool:
        return bool(self.name) and self.file is None and not is_own(self.name)

    def architecture(self, shape: tuple[int, ...], classes: int) -> Architecture:
        source = own_files.code_of(self.file).code if self.file else None
        return Architecture(
            name=self.name,
            shape=shape,
            classes=classes,
            pretrained=self.pretrained,
            source=source,
            file=self.file,
        )


def choose_network(
    spec: Benchmark, native: tuple[int, ...], base: Path, outputs: OutputsLayout | None
) -> NetworkChoice:
    if outputs:
        return NetworkChoice("", outputs=outputs)
    images, paths = len(native) == 3, _checkpoints(spec.checkpoint or [], base)
    name = (spec.backbone or ("small-cnn" if images else "mlp")).strip()
    name = name.lower() if is_own(name.lower()) else name
    if paths and name in BUILT_IN:
        raise BadInput(
            "With a checkpoint, name the network that it is for with --backbone: a timm network, "
            "or your own as file.py:name."
        )
    network = NetworkChoice(name, frozen=name == IDENTITY, checkpoints=paths)
    if file := own_files.file_part(name):
        path = (base / Path(file).expanduser()).resolve()
        own_files.code_of(path).require_current()
        name = Path(file).name + name.removeprefix(file)
        network = replace(network, name=name, file=path, largest_side=LARGEST_OWN_SIDE)
    elif not is_own(name):
        own = timm_models().configuration(name)
        pretrained = timm_models().has_weights(name) and not paths
        frozen, side = pretrained and not spec.fine_tune, own["input_size"][1]
        network = NetworkChoice(
            name, pretrained, frozen, own if pretrained or paths else {}, side, paths
        )
    if not images and name not in FOR_FEATURES and not file:
        raise BadInput(f"{name} takes images, but {spec.train} holds features. Use `mlp`.")
    if spec.fine_tune and not network.pretrained:
        raise BadInput(
            "Fine-tuning takes a pretrained backbone, such as resnet18.a1_in1k, and no checkpoint."
        )
    if images and (file or paths):
        side = spec.size or network.largest_side
        checkpoint = read_checkpoint(paths[0]) if paths else None
        channels = first_channels(network.architecture((3, side, side), 2), checkpoint)
        network = replace(network, channels=channels)
    return network


def _checkpoints(given: list[str], base: Path) -> tuple[Path, ...]:
    """Each entry is a file, or a pattern whose matches come in natural order."""
    paths: list[Path] = []
    for entry in given:
        path = Path(entry).expanduser()
        if (base / path).exists() or not glob.has_magic(entry):
            paths.append(base / path)
        elif matches := glob.glob(str(path), root_dir=base, recursive=True):  # noqa: PTH207
            paths += [base / match for match in sorted(matches, key=natural_order)]
        else:
            raise BadInput(f"No checkpoint matches {base / path}.")
    if len(paths) > MAX_SEEDS:
        raise BadInput(
            f"{len(paths):,} checkpoints are more than the limit of {MAX_SEEDS:,} seeds."
        )
    return tuple(paths)


def choose_geometry(
    spec: Benchmark, network: NetworkChoice, native: tuple[int, ...], users_files: bool = False
) -> Geometry | None:
    """The `users_files` are kept whole, unless the network or the suite has a crop."""
    if len(native) == 1:
        for key in ("size", "resize", "value_range"):
            if getattr(spec, key):
                raise BadInput(
                    f"`{key}` is for images, but {spec.train} holds features. "
                    f"Leave out --{key.replace('_', '-')}."
                )
        return None
    own = network.own
    own_resize = {"squash": "squash", "border": "pad"}.get(own.get("crop_mode", ""), "crop")
    # Not "pad": its bars would give away every OoD image of another shape.
    whole = users_files and not (own or spec.resize or spec.crop_fraction)
    resize = "squash" if whole else spec.resize or own_resize
    if own:
        channels, height, width = own["input_size"]
    else:
        height, width, channels = native
        if max(height, width) > network.largest_side:
            # A network from a file may take only the size that a crop would give it.
            shorter = network.largest_side if whole and not network.file else min(height, width)
            height = width = min(shorter, network.largest_side)
    height, width = spec.size or height, spec.size or width
    return Geometry.model_validate(
        {
            "height": height,
            "width": width,
            "channels": network.channels or channels,
            "resize": resize,
            "crop_fraction": spec.crop_fraction
            or (own.get("crop_pct", 1.0) if resize == own_resize else 1.0),
            "interpolation": spec.interpolation or own.get("interpolation", "bilinear"),
            "value_range": spec.value_range,
        }
    )


def choose_preprocessing(
    spec: Benchmark, network: NetworkChoice, geometry: Geometry | None, train: Subset
) -> Preprocessing:
    if network.outputs:
        return AS_GIVEN
    mean, deviation = (network.own.get(key) for key in ("mean", "std"))
    if mean and deviation and geometry and geometry.channels != len(mean):  # a grey variant of it
        mean, deviation = [float(np.mean(mean))], [float(np.mean(deviation))]
    if network.name == IDENTITY and geometry is None:
        mean, deviation = [0.0], [1.0]  # the angles between embeddings carry meaning
    mean, deviation = spec.mean or mean, spec.deviation or deviation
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


def choose_recipe(spec: Benchmark, count: int, where: str) -> Recipe:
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
