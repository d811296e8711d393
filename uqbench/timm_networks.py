"""timm's networks as backbones, with their pretrained weights and preprocessing."""

import sys
from pathlib import Path
from typing import Any

import huggingface_hub.constants
import timm
import torch
from torch import nn

from uqbench.errors import BadInput, DataUnavailable, unknown
from uqbench.model import Backbone, Classifier
from uqbench.networks import BUILT_IN, Shape
from uqbench.sources import module_source
from uqbench.storage import offline
from uqbench.userdata.checkpoints import Checkpoint, load_into


def configuration(name: str) -> dict[str, Any]:
    """The network's own input size, mean, deviation and crop. Refuses an unknown name."""
    family, _, tag = name.partition(".")
    if not timm.is_model(family):
        raise unknown("backbone", name, [*BUILT_IN, *timm.list_models()])
    try:
        found = timm.models.get_pretrained_cfg(name)
    except RuntimeError:
        tags = timm.list_models(f"{family}.*", include_tags=True)
        raise unknown(f"tag {tag!r} in the backbone", name, tags) from None
    return (found or timm.models.PretrainedCfg()).to_dict()


def has_weights(name: str) -> bool:
    own = configuration(name)
    return "." in name and any(own.get(key) for key in ("hf_hub_id", "url", "file"))


def source(name: str) -> str:
    """What identifies the network's code: timm's version, and a plugin's source if it is one."""
    module = timm.models.model_entrypoint(name.partition(".")[0]).__module__
    plugin = "" if module.startswith("timm.") else module_source(sys.modules[module]).key
    return f"timm {timm.__version__} {plugin}"


def _create(name: str, shape: Shape, classes: int, pretrained: bool = False) -> nn.Module:
    size = {"img_size": shape[1:]} if configuration(name).get("fixed_input_size") else {}
    arguments: dict[str, Any] = {"num_classes": classes, "in_chans": shape[0], **size}
    if not pretrained:
        return timm.create_model(name, **arguments)
    was_offline = huggingface_hub.constants.HF_HUB_OFFLINE
    huggingface_hub.constants.HF_HUB_OFFLINE = was_offline or offline()
    try:
        return timm.create_model(name, pretrained=True, **arguments)
    except (OSError, RuntimeError) as error:
        raise DataUnavailable(
            f"The pretrained weights of {name} could not be had: {str(error).splitlines()[0]} "
            "Run once with a network and without UQBENCH_OFFLINE, or copy the Hugging Face cache "
            "(HF_HOME) from a machine that has them."
        ) from error
    finally:
        huggingface_hub.constants.HF_HUB_OFFLINE = was_offline


def backbone(name: str, shape: Shape, pretrained: bool = False) -> Backbone:
    try:
        network = _create(name, shape, 0, pretrained)
        # `num_features` is not always the width: some networks add a layer after pooling.
        with torch.no_grad():
            width = network.eval()(torch.zeros(1, *shape)).shape[1]
    except (RuntimeError, AssertionError, ZeroDivisionError) as error:
        raise BadInput(
            f"{name} cannot take images of {shape[1]}×{shape[2]} pixels ({error}). Its own size "
            f"is {configuration(name)['input_size'][1]}: set `size` to that."
        ) from error
    return Backbone(network.train(), width)


def classifier(
    name: str, shape: Shape, classes: int, checkpoint: Checkpoint, path: Path
) -> Classifier:
    """A user's trained network, taken apart into a backbone and a linear layer."""
    whole: Any = _create(name, shape, classes)
    load_into(whole, checkpoint)
    model = Classifier(backbone(name, shape), classes).eval()
    model.backbone.layers.load_state_dict(whole.state_dict(), strict=False)
    head = whole.get_classifier()
    if isinstance(head, nn.Linear | nn.Conv2d) and head.weight.numel() == model.head.weight.numel():
        bias = torch.zeros(classes) if head.bias is None else head.bias
        model.head.load_state_dict({"weight": head.weight.flatten(1), "bias": bias})
    probe = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        same = torch.allclose(model(probe).logits, whole.eval()(probe), rtol=1e-3, atol=1e-3)
    if not same:
        raise BadInput(
            f"{path} cannot be used: its weights are not finite, or {name} does not end in a "
            "single linear layer, which post-hoc methods need."
        )
    return model
