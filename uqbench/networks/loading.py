"""A checkpoint in its network, taken apart into a backbone and a linear layer."""

from typing import NamedTuple

import torch
from torch import nn

from uqbench.interface.model import Classifier
from uqbench.messages.errors import BadInput
from uqbench.networks.adapters import as_model, examined, probe
from uqbench.networks.agreement import rebuilds, returned_by
from uqbench.networks.architecture import Architecture
from uqbench.networks.checkpoints import Checkpoint, load_into
from uqbench.networks.heads import Anatomy


def first_channels(architecture: Architecture, checkpoint: Checkpoint | None) -> int | None:
    """Whether the first convolution takes 1 or 3 channels: in the checkpoint, if there is one."""
    with torch.random.fork_rng(devices=[]):
        layers = architecture.whole(architecture.classes).named_modules()
    for name, layer in layers:
        if isinstance(layer, nn.Conv2d):
            weight = checkpoint.tensor(f"{name}.weight") if checkpoint else None
            channels = (
                weight.shape[1] if weight is not None and weight.ndim == 4 else layer.in_channels
            )
            return channels if channels in (1, 3) else None
    return None


class OwnClassifier(NamedTuple):
    whole: nn.Module
    """The classifier as its makers wrote it, in eval mode."""
    anatomy: Anatomy
    description: str
    """Which of the file's weights it took."""


def loaded(architecture: Architecture, checkpoint: Checkpoint) -> OwnClassifier:
    name, shape, classes = architecture.name, architecture.shape, architecture.classes
    whole = architecture.whole(classes)
    last = checkpoint.tensor(f"{examined(whole, shape, name).head}.weight")
    if last is not None and last.ndim and len(last) != classes:
        if (len(last), classes) != (1, 2):
            raise BadInput(
                f"{checkpoint.path} has {len(last)} classes, but the data has {classes}."
            )
        whole = architecture.whole(1)
    description = load_into(whole, checkpoint)
    anatomy = examined(whole, shape, f"{name} with {checkpoint.path}")
    if anatomy.classes != classes:
        raise BadInput(
            f"{name} gives {anatomy.outputs} logits, but the data has {classes} classes."
        )
    return OwnClassifier(whole, anatomy, description)


@torch.no_grad()
def trained_classifier(
    architecture: Architecture, checkpoint: Checkpoint
) -> tuple[Classifier, str]:
    """The classifier, and which of the file's weights it took."""
    name, shape, classes = architecture.name, architecture.shape, architecture.classes
    whole, anatomy, description = loaded(architecture, checkpoint)
    own = returned_by(whole, anatomy, probe(shape))
    weights, theirs = whole.state_dict(), as_model(whole, anatomy)
    model = Classifier(architecture.network(), classes).eval()
    if isinstance(theirs, Classifier) and theirs.head.in_features == model.backbone.width:
        layers = getattr(model.backbone.layers, "whole", model.backbone.layers)
        layers.load_state_dict(weights | _blank_head(layers, anatomy.head), strict=False)
        model.head = theirs.head
        if rebuilds(model(probe(shape)).logits, own, anatomy):
            return model, description
        raise BadInput(
            f"{name} gives other logits each time that it is built and given {checkpoint.path}, so "
            "part of it is in no checkpoint. Keep every random tensor in a parameter or a buffer."
        )
    raise BadInput(
        f"{checkpoint.path} cannot be used: {name} does not end in a single linear layer. "
        "uqbench.compare takes such a model in Python."
    )


def _blank_head(layers: nn.Module, head: str | None) -> dict[str, torch.Tensor]:
    """The unused head that a backbone may still hold must not tell equal checkpoints apart."""
    own = layers.state_dict().items()
    return {key: torch.zeros_like(value) for key, value in own if key.startswith(f"{head}.")}
