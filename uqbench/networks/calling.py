"""Calling someone else's module, and picking the tensors out of what it returns."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map, tree_map_only

from uqbench.fast.views import LenientViews
from uqbench.inputs.tensors.torch_datasets import count_of
from uqbench.messages.errors import BadInput

PREPROCESSED = "pixel_values"
RAW_KEYS = ("image", "img", "images")
IMAGE_KEYS = (PREPROCESSED, *RAW_KEYS, "data", "inputs", "input", "x")
AS_A_LIST = "If it is an ensemble, pass its members as a list: compare([first, second], ...)."


def taken_by(module: nn.Module, inputs: Any) -> Any:
    """Of a dictionary, the entries that `forward` names, or else the image that it holds."""
    if not isinstance(inputs, Mapping):
        return inputs
    parameters = inspect.signature(module.forward).parameters
    if "batch" in parameters:
        return inputs
    if PREPROCESSED in inputs:
        inputs = _without_raw_images(inputs, parameters)
    image = next((inputs[key] for key in IMAGE_KEYS if key in inputs), inputs)
    named = _keywords(module, inputs)
    only_the_image = [*named] == [*parameters][:1] and all(each is image for each in named.values())
    return image if only_the_image or not named else named


def _without_raw_images(inputs: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A Hugging Face data set keeps the raw image beside the preprocessed one."""
    ready = {key: item for key, item in inputs.items() if key not in RAW_KEYS}
    named = [key for key in RAW_KEYS if key in inputs and key in parameters]
    if named and PREPROCESSED not in parameters:
        return {named[0]: ready.pop(PREPROCESSED)} | ready
    return ready | {key: inputs[key] for key in named}


def _keywords(module: nn.Module, inputs: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(module.forward).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return {key: item for key, item in inputs.items() if takes_any or key in parameters}


def float_type(module: nn.Module) -> torch.dtype:
    floats = (each.dtype for each in module.parameters() if each.is_floating_point())
    return next(floats, torch.float32)


def call(module: nn.Module, inputs: Any) -> Any:
    """A dictionary gives keyword arguments if `forward` names any, and a tuple gives others."""
    # Only now, since half precision would round away a small step that a method adds to an input.
    if (dtype := float_type(module)).itemsize == 2:
        inputs = tree_map_only(
            Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, inputs
        )
    keywords = _keywords(module, inputs) if isinstance(inputs, Mapping) else {}
    arguments = inputs if isinstance(inputs, list | tuple) else () if keywords else (inputs,)
    with LenientViews():
        return module(*arguments, **keywords)


def at_least_two(inputs: Any) -> Any:
    """A single input twice, since `squeeze()` would take its batch dimension away."""
    return tree_map(lambda x: torch.cat([x, x]), inputs) if count_of(inputs) == 1 else inputs


def possible_logits(module: nn.Module, inputs: Any) -> dict[Any, Tensor]:
    """By its place in what the module returns, each tensor with one row of numbers an input."""
    returned, count = call(module, inputs), count_of(inputs)
    parts: dict[Any, Any]
    if isinstance(getattr(returned, "logits", None), Tensor):
        parts = {"logits": returned.logits}
    elif isinstance(returned, Mapping):
        parts = {"logits": returned["logits"]} if "logits" in returned else dict(returned)
    else:
        parts = dict(enumerate(returned if isinstance(returned, list | tuple) else [returned]))
    found = {
        place: part.reshape(len(part), -1)
        for place, part in parts.items()
        if isinstance(part, Tensor)
        and part.is_floating_point()
        and part.shape[:1] == (count,)
        and all(size == 1 for size in part.shape[2:])
    }
    if not found:
        shapes = [tuple(each.shape) for each in parts.values() if isinstance(each, Tensor)]
        stacked = any(len(shape) == 3 and count in shape[:2] for shape in shapes)
        raise BadInput(
            f"The model must return logits of the shape (inputs, classes), alone, in a tuple or as "
            f"`.logits`. For {count} inputs it returned a {type(returned).__name__} with the "
            f"shapes {shapes}.{f' {AS_A_LIST}' * stacked}"
        )
    return found
