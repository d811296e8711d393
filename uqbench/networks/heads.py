"""Finding the head of someone else's classifier, by watching it run on a few inputs."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from uqbench.interface.positions import Padding
from uqbench.messages.errors import BadInput, unknown
from uqbench.networks.calling import AS_A_LIST, float_type, possible_logits

_UNIT = 256  # the size of the features that measure a head, so that its bias rounds little away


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
    normalised: bool = False
    """Whether it returns such probabilities, or their logarithms."""
    adapted: bool = False
    """Whether a linear head is more than its `weight`, as one with a LoRA adapter is."""
    in_pairs: bool = False
    """Whether the module fails on a batch of one, which is then run twice over."""
    rounding: float = 0
    """The machine epsilon of the coarsest type in which it computes."""
    padding: Padding | None = None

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


def as_linear(layer: nn.Module, anatomy: Anatomy) -> nn.Linear:
    """A float32 copy of a head, with a bias, and with two rows in place of one."""
    weight, bias = _measured(layer, anatomy.width) if anatomy.adapted else _stored(layer)
    if len(weight) == 1:
        weight, bias = torch.cat([0 * weight, weight]), torch.cat([0 * bias, bias])
    linear = nn.Linear(weight.shape[1], len(weight), device="meta")
    linear.load_state_dict({"weight": weight.clone(), "bias": bias.clone()}, assign=True)
    return linear


def _stored(layer: Any) -> tuple[Tensor, Tensor]:
    weight = layer.weight.detach().flatten(1).float()
    bias = weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.detach().float()
    return weight, bias


@torch.no_grad()
def _measured(layer: nn.Module, width: int) -> tuple[Tensor, Tensor]:
    """The weight and bias that a layer has in effect: what it makes of zero, and of each axis."""
    zero = next(layer.parameters()).new_zeros(2, width, dtype=float_type(layer))
    axes = torch.arange(width, device=zero.device)
    steps = (_UNIT * (part[:, None] == axes).to(zero.dtype) for part in axes.split(1024))
    bias = layer(zero)[0].float().view(-1)
    made = torch.cat([layer(step).float().view(len(step), -1) for step in steps])
    return ((made - bias) / _UNIT).T.contiguous(), bias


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
    flat: bool
    """Whether its input has no pixels or tokens."""


@torch.no_grad()
def find_head(module: nn.Module, inputs: Any, name: str | None = None) -> Anatomy:
    """`module` is in eval mode. `name` is the head, or a part of the module that ends in it."""
    layers = dict(module.named_modules())
    if name is not None and name not in layers:
        raise unknown("head", name, [each for each in layers if _is_linear(layers[each])] or layers)
    ran, blocks, returned = _watch(module, inputs, name)
    explained = {
        place: found
        for place, logits in returned.items()
        if (found := _linear_head(layers, ran, blocks, place, logits))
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
            f"that gives them with `head`{example}, or return the logits alone. {AS_A_LIST}"
        )
    ((place, logits),) = returned.items()
    probabilities = bool(logits.min() >= 0 and logits.max() <= 1)
    if probabilities and logits.shape[1] == 1:
        raise BadInput("The model seems to return a probability. Return the logit before it.")
    probabilities &= _close(logits.sum(dim=1), torch.ones_like(logits[:, 0]))
    normalised = probabilities or bool(logits.float().logsumexp(dim=1).abs().max() < 1e-4)
    found = Anatomy(place, logits.shape[1], probabilities=probabilities, normalised=normalised)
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
    narrowing = [own for own in narrowing if not _is_adapter(own, narrowing, ran)]
    if (head := next(reversed(narrowing), None)) is None:
        return found
    width, by_token = ran[head].features.shape[1], ran[head].tokens is not None
    return replace(found, head=head, width=width, by_token=by_token)


def _linear_head(
    layers: dict[str, nn.Module],
    ran: dict[str, _Call],
    blocks: dict[str, _Call],
    place: Any,
    logits: Tensor,
) -> Anatomy | None:
    """The layer that gives these logits as a linear function of its input, if there is one."""
    calls = {x: y for x, y in (ran | blocks).items() if not y.repeated and gives(y.made, logits)}
    plain = [x for x in reversed(calls) if _is_linear(layers[x]) and _fits(calls[x], layers[x])]
    # In half precision a layer without its adapter may come close, so an exact match goes first.
    for own in sorted([*plain, *calls], key=lambda x: bool((calls[x].made != logits).any())):
        each = calls[own]
        inner = [y for x, y in ran.items() if f"{x}.".startswith(f"{own}.")]
        adapted = own not in plain
        if not adapted or (
            each.flat
            and each.features.shape != logits.shape
            and any(
                y.made.shape == logits.shape and _close(y.features, each.features) for y in inner
            )
            and _is_affine(layers[own], each)
        ):
            return Anatomy(
                place, logits.shape[1], own, each.features.shape[1], True, adapted=adapted
            )
    return None


def _fits(call: _Call, layer: nn.Module) -> bool:
    """Not so if a hook adds to the layer's output."""
    weight, bias = _stored(layer)
    return _close(call.features.float() @ weight.T + bias, call.made)


def _is_affine(layer: nn.Module, call: _Call) -> bool:
    try:
        weight, bias = _measured(layer, call.features.shape[1])
        other = (-3 * call.features.flip(1)).to(float_type(layer))
        pairs = (call.features, call.made), (other, layer(other.clone()).view(len(other), -1))
        return all(_close(given.float() @ weight.T + bias, made) for given, made in pairs)
    except (RuntimeError, TypeError, ValueError, AttributeError):  # it cannot run by itself
        return False


def _is_adapter(own: str, heads: list[str], ran: dict[str, _Call]) -> bool:
    """Whether it ends a side branch, which starts from the features of another of the heads."""
    starts = [each.features for each in ran.values() if _close(each.made, ran[own].features)]
    return any(_close(x, ran[head].features) for x in starts for head in heads if head != own)


def _watch(
    module: nn.Module, inputs: Any, name: str | None
) -> tuple[dict[str, _Call], dict[str, _Call], dict[Any, Tensor]]:
    """The layers that could be the head, the blocks of several layers, and what is returned.

    Layers and blocks are in the order of their last calls.
    """
    ran: dict[str, _Call] = {}
    blocks: dict[str, _Call] = {}

    def watch(calls: dict[str, _Call], own: str, layer: nn.Module, given: Any, made: Any) -> None:
        if given and all(_has_rows(each) for each in (given[0], made)):
            repeated = calls.pop(own, None) is not None
            several = isinstance(layer, nn.Linear) and made.ndim == 3 and made.shape[1] > 1
            pair = (pooled(layer, given[0]).clone(), pooled(layer, made).clone())
            calls[own] = _Call(
                *pair, repeated, made.clone() if several else None, given[0].ndim == 2
            )

    with ExitStack() as hooks:
        for own, layer in module.named_modules():
            inside = name is None or f"{own}.".startswith(f"{name}.")
            # Not the model, nor a part with layers of its own, whose input may be the image.
            part = own and [*layer.parameters()]
            leaf = part and {*layer._modules} <= {"parametrizations"}
            if own == name or (inside and (leaf or _is_linear(layer))):
                hooks.enter_context(layer.register_forward_hook(partial(watch, ran, own)))
            elif inside and part and "_orig_mod" not in layer._modules:
                hooks.enter_context(layer.register_forward_hook(partial(watch, blocks, own)))
        returned = possible_logits(module, inputs)
    if not all(each.isfinite().all() for each in returned.values()):
        raise BadInput("The model's outputs are NaN or infinite.")
    if name is not None and not ran:
        raise BadInput(f"The head {name!r} does not run on a tensor when the model does.")
    return ran, blocks, returned


def _has_rows(value: Any) -> bool:
    return (
        isinstance(value, Tensor) and value.is_floating_point() and bool(value.ndim and len(value))
    )


def _is_linear(layer: nn.Module) -> bool:
    if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d):
        return {*layer.kernel_size, *layer.stride, layer.groups} == {1} and (
            type(layer).forward in (nn.Conv1d.forward, nn.Conv2d.forward, nn.Conv3d.forward)
        )
    # A subclass with its own `forward`, such as one with an adapter, is more than its weight.
    return isinstance(layer, nn.Linear) and (
        type(layer).forward is nn.Linear.forward or type(layer).__module__.startswith("timm.")
    )


def gives(made: Tensor, returned: Tensor, rounding: float = 0) -> bool:
    """Whether `returned` is a head's output, or its softmax, log-softmax or sigmoid."""
    if any(_close(each, returned, 0, rounding) for each in (made, made.log_softmax(dim=1))):
        return True
    # By their logarithms, since confident probabilities look alike at any temperature.
    tiny = max(torch.finfo(each.dtype).tiny for each in (made, returned))
    logs = [each.clamp_min(tiny).log() for each in (returned, made.softmax(dim=1), made.sigmoid())]
    return bool(returned.min() >= 0) and any(_close(x, logs[0], 1, rounding) for x in logs[1:])


def _close(one: Tensor, other: Tensor, least: float = 0, rounding: float = 0) -> bool:
    if one.shape != other.shape:
        return False
    rounding = max(rounding, torch.finfo(one.dtype).eps, torch.finfo(other.dtype).eps)
    allowed = max(1e-4, 4 * rounding) * other.float().abs().max().clamp_min(least)
    return bool((one.float() - other.float()).abs().max() <= allowed)
