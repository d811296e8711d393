"""Finding the head of someone else's classifier, by watching it run on a few inputs."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from uqbench.messages.errors import BadInput, unknown
from uqbench.networks.calling import call, possible_logits


@dataclass(frozen=True)
class Anatomy:
    place: Any
    """Where the logits are in what the module returns."""
    outputs: int
    """Their number. One logit z stands for two classes, with the logits 0 and z."""
    head: str | None = None
    """The layer whose input is the features, if there is one."""
    width: int = 0
    linear: bool = False
    """Whether that layer's output is the logits, with at most a softmax or the like after it."""
    probabilities: bool = False
    """Whether the module returns probabilities of which no layer gives the logits."""
    by_token: bool = False
    """Whether the head runs on every token, and the logits are its output for one of them."""

    @property
    def classes(self) -> int:
        return max(2, self.outputs)

    def __str__(self) -> str:
        if self.head is None:
            return "No layer was found whose input could be the features."
        own = "" if self.linear else " The logits do not come straight from that layer."
        return f"The features are the {self.width} inputs of the layer {self.head!r}.{own}"


def pooled(layer: nn.Module, values: Tensor) -> Tensor:
    """(inputs, width), averaged over any pixels or tokens, as a linear head's output would be."""
    if values.ndim <= 2:
        return values.reshape(len(values), -1)
    channels_last = isinstance(layer, nn.Linear)
    return values.flatten(1, -2).mean(dim=1) if channels_last else values.flatten(2).mean(dim=2)


def as_linear(layer: Any) -> nn.Linear:
    """A float32 copy of a head, with a bias, and with two rows in place of one."""
    weight = layer.weight.detach().flatten(1).float()
    bias = weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.detach().float()
    if len(weight) == 1:
        weight, bias = torch.cat([0 * weight, weight]), torch.cat([0 * bias, bias])
    linear = nn.Linear(weight.shape[1], len(weight), device="meta")
    linear.load_state_dict({"weight": weight.clone(), "bias": bias.clone()}, assign=True)
    return linear


def deciding_token(given: Tensor, made: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    """A head's input and output at the token whose output is the logits, as in a decoder."""
    token = (made - logits[:, None]).abs().sum(dim=2).argmin(dim=1)
    rows = torch.arange(len(token), device=token.device)
    return given[rows, token], made[rows, token]


class _Call(NamedTuple):
    """A layer's last call."""

    features: Tensor
    made: Tensor
    repeated: bool
    tokens: Tensor | None
    """Its whole output, if it is a linear layer that ran on several tokens of each input."""


@torch.no_grad()
def find_head(module: nn.Module, inputs: Any, name: str | None = None) -> Anatomy:
    """`module` is in eval mode. `name` is the head, or a part of the module that ends in it."""
    layers = dict(module.named_modules())
    if name is not None and name not in layers:
        raise unknown("head", name, [each for each in layers if _is_linear(layers[each])] or layers)
    ran, returned = _watch(module, inputs, name)
    explained = {
        place: Anatomy(place, logits.shape[1], own, each.features.shape[1], linear=True)
        for own, each in ran.items()
        for place, logits in returned.items()
        if _is_linear(layers[own]) and not each.repeated and gives(each.made, logits)
    }
    if name is not None:
        last = [*ran.values()][-1].made
        explained = {p: each for p, each in explained.items() if returned[p].shape == last.shape}
        returned = {p: each for p, each in returned.items() if each.shape == last.shape} or returned
    # Beside the logits there may be features, but nothing else that could itself be the logits.
    rivals = [
        place
        for place, values in returned.items()
        if not any(_close(each.features, values) for each in ran.values())
    ]
    if len(explained) == 1 and (name is not None or {*rivals} <= {*explained}):
        (found,) = explained.values()
        if len(returned) == 1 or name is not None or found.place in rivals:
            return found
    if len(returned) > 1:
        heads = " or ".join(repr(each.head) for each in explained.values())
        example = f", such as {heads}" if len(explained) > 1 else ""
        raise BadInput(
            f"The model returns {len(returned)} tensors that could be the logits. Name the layer "
            f"that gives them with `head`{example}, or return the logits alone."
        )
    ((place, logits),) = returned.items()
    probabilities = bool(logits.min() >= 0 and logits.max() <= 1)
    if probabilities and logits.shape[1] == 1:
        raise BadInput("The model seems to return a probability. Return the logit before it.")
    probabilities &= _close(logits.sum(dim=1), torch.ones_like(logits[:, 0]))
    usable = {
        own: each
        for own, each in ran.items()
        if each.made.shape == logits.shape
        and (
            each.tokens is None
            or _close(deciding_token(each.tokens, each.tokens, logits)[1], logits)
        )
    }
    if name is not None and not usable:
        raise BadInput(f"The logits do not come from {name!r}, so its inputs are not the features.")
    # A last BatchNorm or temperature gets class scores, which are no features.
    narrowing = [own for own, each in usable.items() if each.features.shape != logits.shape]
    if (head := next(reversed(narrowing), None)) is None:
        return Anatomy(place, logits.shape[1], probabilities=probabilities)
    width, by_token = ran[head].features.shape[1], ran[head].tokens is not None
    return Anatomy(place, logits.shape[1], head, width, False, probabilities, by_token)


def _watch(
    module: nn.Module, inputs: Any, name: str | None
) -> tuple[dict[str, _Call], dict[Any, Tensor]]:
    """The layers that could be the head, in the order of their last calls, and what is returned."""
    ran: dict[str, _Call] = {}

    def watch(own: str, layer: nn.Module, given: tuple[Any, ...], made: Any) -> None:
        if given and all(isinstance(x, Tensor) and x.is_floating_point() for x in (given[0], made)):
            repeated = ran.pop(own, None) is not None
            several = isinstance(layer, nn.Linear) and made.ndim == 3 and made.shape[1] > 1
            pair = (pooled(layer, given[0]).clone(), pooled(layer, made).clone())
            ran[own] = _Call(*pair, repeated, made.clone() if several else None)

    with ExitStack() as hooks:
        for own, layer in module.named_modules():
            inside = name is None or f"{own}.".startswith(f"{name}.")
            # Not the model, nor a part with layers of its own, whose input may be the image.
            leaf = own and {*layer._modules} <= {"parametrizations"} and [*layer.parameters()]
            if own == name or (inside and (leaf or _is_linear(layer))):
                hooks.enter_context(layer.register_forward_hook(partial(watch, own)))
        returned = possible_logits(call(module, inputs))
    if not all(each.isfinite().all() for each in returned.values()):
        raise BadInput("The model's outputs are NaN or infinite.")
    if name is not None and not ran:
        raise BadInput(f"The head {name!r} does not run on a tensor when the model does.")
    return ran, returned


def _is_linear(layer: nn.Module) -> bool:
    if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d):
        return {*layer.kernel_size, *layer.stride, layer.groups} == {1} and (
            type(layer).forward in (nn.Conv1d.forward, nn.Conv2d.forward, nn.Conv3d.forward)
        )
    # A subclass with its own `forward`, such as one with an adapter, is more than its weight.
    return isinstance(layer, nn.Linear) and (
        type(layer).forward is nn.Linear.forward or type(layer).__module__.startswith("timm.")
    )


def gives(made: Tensor, returned: Tensor) -> bool:
    """Whether `returned` is a head's output, or its softmax, log-softmax or sigmoid."""
    if _close(made, returned) or _close(made.log_softmax(dim=1), returned):
        return True
    # By their logarithms, since confident probabilities look alike at any temperature.
    logs = [
        each.clamp_min(torch.finfo(returned.dtype).tiny).log()
        for each in (returned, made.softmax(dim=1), made.sigmoid())
    ]
    return bool(returned.min() >= 0) and any(_close(each, logs[0], 1) for each in logs[1:])


def _close(one: Tensor, other: Tensor, least: float = 0) -> bool:
    if one.shape != other.shape:
        return False
    rounding = max(1e-4, 4 * torch.finfo(one.dtype).eps) * other.abs().max().clamp_min(least)
    return bool((one.float() - other.float()).abs().max() <= rounding)
