"""Calling someone else's module, and picking the tensors out of what it returns."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from uqbench.fast.views import LenientViews
from uqbench.messages.errors import BadInput

IMAGE_KEYS = ("image", "img", "images", "data", "pixel_values", "inputs", "input", "x")


def taken_by(module: nn.Module, inputs: Any) -> Any:
    """Of a dictionary, the entries that `forward` names, or else the image that it holds."""
    if not isinstance(inputs, Mapping):
        return inputs
    parameters = inspect.signature(module.forward).parameters
    if "batch" in parameters:
        return inputs
    image = next((inputs[key] for key in IMAGE_KEYS if key in inputs), inputs)
    named = _keywords(module, inputs)
    only_the_image = [*named] == [*parameters][:1] and all(each is image for each in named.values())
    return image if only_the_image or not named else named


def _keywords(module: nn.Module, inputs: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(module.forward).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return {key: item for key, item in inputs.items() if takes_any or key in parameters}


def call(module: nn.Module, inputs: Any) -> Any:
    """A dictionary gives keyword arguments if `forward` names any, and a tuple gives others."""
    keywords = _keywords(module, inputs) if isinstance(inputs, Mapping) else {}
    arguments = inputs if isinstance(inputs, list | tuple) else () if keywords else (inputs,)
    with LenientViews():
        return module(*arguments, **keywords)


def possible_logits(returned: Any) -> dict[Any, Tensor]:
    """By its place in what a module returned, each tensor with one row of numbers an input."""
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
        and part.ndim
        and all(size == 1 for size in part.shape[2:])
    }
    if not found:
        shapes = [tuple(each.shape) for each in parts.values() if isinstance(each, Tensor)]
        raise BadInput(
            f"The model must return logits of the shape (inputs, classes), alone, in a tuple or as "
            f"`.logits`. It returned a {type(returned).__name__} with the shapes {shapes}."
        )
    return found
