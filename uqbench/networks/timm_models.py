"""timm's networks as backbones, with their pretrained weights and preprocessing."""

import inspect
import re
import sys
from pathlib import Path
from typing import Any

import huggingface_hub.constants
import timm
import torch
from torch import nn

from uqbench.inputs.images.geometry import Geometry
from uqbench.interface.model import Backbone
from uqbench.messages.errors import BadInput, DataUnavailable, unknown
from uqbench.networks.built_in import BUILT_IN, Shape
from uqbench.networks.published import CLASSIFIERS
from uqbench.store.cache import Cache
from uqbench.store.code import module_source
from uqbench.store.files import offline
from uqbench.store.variants import current_key

USUAL_SIDE = 224
_SLOW_SIDE = 380  # which has three times the pixels of the usual side
_SIZE_ERRORS = (RuntimeError, AssertionError, ZeroDivisionError, ValueError)
_ON_THE_HUB = re.compile(r"(?:hf[-_]hub:|https://huggingface\.co/)?timm/(.+)")
_DINOV2 = re.compile(r"dino[-_]?v2", re.IGNORECASE)
_DINOV2_SIZES = {"vitb": "base", "vitl": "large", "vitg": "giant"}


def configuration(name: str) -> dict[str, Any]:
    """The network's own input size, mean, deviation and crop. Refuses an unknown name."""
    family, _, tag = name.partition(".")
    if re.search("[/:]", name) or not timm.is_model(family):
        raise _unknown_backbone(name)
    try:
        found = timm.models.get_pretrained_cfg(name)
    except RuntimeError:
        tags = timm.list_models(f"{family}.*", include_tags=True)
        raise unknown(f"tag {tag!r} in the backbone", name, tags) from None
    return (found or timm.models.PretrainedCfg()).to_dict()


def _unknown_backbone(name: str) -> BadInput:
    """People type the names that the Hugging Face Hub and torch.hub give to a network."""
    lower = name.lower()
    if hub := _ON_THE_HUB.fullmatch(name):
        meant = hub[1]
    elif _DINOV2.search(name):
        sizes = (size for short, size in _DINOV2_SIZES.items() if short in lower or size in lower)
        registers = "reg4_" if "reg" in lower else ""
        meant = f"vit_{next(sizes, 'small')}_patch14_{registers}dinov2.lvd142m --size {USUAL_SIDE}"
    elif "/" in name:
        stem = lower.rpartition("/")[2]
        spellings = (stem.replace("-", "_"), stem.replace("-", ""))
        tagged = timm.list_pretrained([f"{each}.*" for each in spellings])
        meant = (tagged or ["resnet18.a1_in1k"])[0]
    else:
        return unknown("backbone", name, [*BUILT_IN, *CLASSIFIERS, *timm.list_models()])
    for_transformers = not hub and bool(re.fullmatch(r"[\w.-]+/[\w.-]+", name))
    return BadInput(
        f"Unknown backbone {name!r}. uqbench knows networks by their names in timm, as in "
        f"--backbone {meant}" + f", and by those on Hugging Face, as hf:{name}" * for_transformers
    )


def size_notes(name: str, geometry: Geometry, settled: bool) -> list[str]:
    """What to type for a size that the network sees whole or, unless `settled`, a faster one."""
    patch, sides = _patch_side(name), (geometry.height, geometry.width)
    if any(side % patch for side in sides) and min(sides) > patch:
        lower = min(sides) // patch * patch
        return [
            f"{name} cuts images into patches of {patch} pixels, so at {sides[0]}×{sides[1]} it "
            f"misses their right or bottom edge. Pass --size {lower} or --size {lower + patch}."
        ]
    if not settled and min(sides) >= _SLOW_SIDE and USUAL_SIDE % patch == 0:
        return [
            f"{name} takes {sides[0]}×{sides[1]} pixels, which is slow without a GPU. With "
            f"--size {USUAL_SIDE} it has {sides[0] * sides[1] / USUAL_SIDE**2:.0f} times fewer "
            "pixels to work through, and sees less detail."
        ]
    return []


def _patch_side(name: str) -> int:
    """1 unless the name says so."""
    found = re.search(r"_patch(\d+)", name.partition(".")[0])
    return int(found[1]) if found else 1


def has_weights(name: str) -> bool:
    own = configuration(name)
    return "." in name and any(own.get(key) for key in ("hf_hub_id", "url", "file"))


def source(name: str, cache: Cache) -> str:
    """What identifies the network's code: timm's version, and a plugin's source if it is one."""
    module = timm.models.model_entrypoint(name.partition(".")[0]).__module__
    own = module.startswith("timm.")
    plugin = "" if own else current_key(module_source(sys.modules[module]), cache)
    return f"timm {timm.__version__} {plugin}"


def defined_in(name: str) -> str:
    return Path(inspect.getfile(timm.models.model_entrypoint(name))).name


def create(name: str, shape: Shape, classes: int, pretrained: bool = False) -> nn.Module:
    size = {"img_size": shape[1:]} if configuration(name).get("fixed_input_size") else {}
    arguments: dict[str, Any] = {"num_classes": classes, "in_chans": shape[0], **size}
    if not pretrained:
        try:
            return timm.create_model(name, **arguments)
        except _SIZE_ERRORS as error:
            raise _wrong_size(name, shape, error) from error
    was_offline = huggingface_hub.constants.HF_HUB_OFFLINE
    huggingface_hub.constants.HF_HUB_OFFLINE = was_offline or offline()
    try:
        return timm.create_model(name, pretrained=True, **arguments)
    except Exception as error:  # The hub's client has errors of its own, as has what it calls.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        if size and re.search("size mismatch|sizes should be|shape", str(error)):
            raise _wrong_size(name, shape, error) from error
        raise DataUnavailable(
            f"The pretrained weights of {name} could not be had: {type(error).__name__}: {cause}. "
            "Run once with a network, past any proxy and without UQBENCH_OFFLINE, or copy the "
            "Hugging Face cache (HF_HOME) from a machine that has them."
        ) from error
    finally:
        huggingface_hub.constants.HF_HUB_OFFLINE = was_offline


def backbone(name: str, shape: Shape, pretrained: bool = False) -> Backbone:
    try:
        network = create(name, shape, 0, pretrained)
        # `num_features` is not always the width: some networks add a layer after pooling.
        with torch.no_grad():
            width = network.eval()(torch.zeros(1, *shape)).shape[1]
    except BadInput:
        raise
    except _SIZE_ERRORS as error:
        raise _wrong_size(name, shape, error) from error
    return Backbone(network.train(), width)


def _wrong_size(name: str, shape: Shape, error: Exception) -> BadInput:
    own, patch = configuration(name)["input_size"][1], _patch_side(name)
    remedy = f"Pass --size {own}, which is its own."
    if own >= _SLOW_SIDE and patch > 1 and USUAL_SIDE % patch == 0 and shape[1] != USUAL_SIDE:
        remedy = f"Pass --size {USUAL_SIDE}, or its own and much slower --size {own}."
    cause = str(error).partition("\n")[0] or type(error).__name__
    return BadInput(
        f"{name} cannot take images of {shape[1]}×{shape[2]} pixels ({cause}). {remedy}"
    )
