"""The network and the recipe that suit a benchmark's data."""

import glob
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from uqbench.experiment.schema import MAX_SEEDS, Benchmark
from uqbench.inputs.catalogue import natural_order
from uqbench.inputs.images.sizing import LARGEST_DEFAULT_SIDE
from uqbench.inputs.kind import NetworkInputs
from uqbench.inputs.reader import Reader
from uqbench.messages.errors import BadInput
from uqbench.networks import own_files
from uqbench.networks.architecture import Architecture, is_own, timm_models
from uqbench.networks.built_in import BUILT_IN, FOR_FEATURES, IDENTITY
from uqbench.networks.checkpoints import read_checkpoint
from uqbench.networks.loading import first_channels
from uqbench.training.recipe import Recipe

LARGEST_OWN_SIDE = 224  # for a network from the user's file
DEFAULT_STEPS = 1200


@dataclass(frozen=True)
class NetworkChoice(NetworkInputs):
    """Its name is empty if the data comes with its classifier."""

    pretrained: bool = False
    frozen: bool = False
    checkpoints: tuple[Path, ...] = ()

    @property
    def seen_the_data(self) -> bool:
        return bool(self.checkpoints) or not self.name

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


def choose_network(spec: Benchmark, train: Reader, base: Path) -> NetworkChoice:
    if not train.kind.default_backbone:
        return NetworkChoice("")
    spatial, paths = len(train.native_shape()) > 1, _checkpoints(spec.checkpoint or [], base)
    name = (spec.backbone or train.kind.default_backbone).strip()
    name = name.lower() if is_own(name.lower()) else name
    if paths and name in BUILT_IN and is_own(name):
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
        network = replace(network, pretrained=pretrained, frozen=frozen, largest_side=side)
        network = replace(network, own=own if pretrained or paths else {})
    if not spatial and name not in FOR_FEATURES and not file:
        raise BadInput(f"{name} takes images, but {spec.train} holds features. Use `mlp`.")
    if spec.fine_tune and not network.pretrained:
        raise BadInput(
            "Fine-tuning takes a pretrained backbone, such as resnet18.a1_in1k, and no checkpoint."
        )
    if spatial and (file or paths):
        side = spec.size or network.largest_side or LARGEST_DEFAULT_SIDE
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
