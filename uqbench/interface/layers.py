"""The layers inside a network: their names, which to read by default, and their outputs."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.utils._pytree import tree_map

from uqbench.interface.model import Model, backbones_of
from uqbench.messages.errors import BadInput, Unmet

FEWEST_BLOCKS, MOST_BLOCKS = 4, 6
WEIGHTED = nn.Conv1d | nn.Conv2d | nn.Conv3d | nn.Linear
ACTIVATION = re.compile(r"(elu6?|silu|swish|mish|tanh)(activation)?$", re.IGNORECASE)
"""Matches the end of a class's name, since many libraries have activations of their own."""

Shapes = dict[str, list[tuple[int, ...]]]
"""By layer, in the order in which they end, the shape of one input's output at each call."""


def body_of(model: Model) -> nn.Module:
    """The network as its makers wrote it, so that its layers have the names that users know."""
    backbones = backbones_of(model)
    body = backbones[-1].layers if backbones else model
    return dict(body.named_children()).get("whole", body)


@contextmanager
def watching(
    body: nn.Module, names: Iterable[str], see: Callable[[str, Tensor], None]
) -> Iterator[None]:
    """Call `see` with each of these layers' outputs, before any later layer can overwrite it.

    A layer that runs again, as torchvision's ReLUs do, is then called `name#2`, `name#3` and so on.
    """
    calls = Counter[str]()

    def hook(name: str, layer: nn.Module, given: Any, made: Any) -> None:
        parts = made.values() if isinstance(made, Mapping) else made
        first = next(iter(parts), None) if isinstance(made, Mapping | tuple | list) else made
        if isinstance(first, Tensor) and first.is_floating_point() and first.ndim > 1:
            calls[name] += 1
            see(name if calls[name] == 1 else f"{name}#{calls[name]}", first)

    with ExitStack() as hooks:
        for name in dict.fromkeys(map(_module_name, names)):
            layer = body.get_submodule(name)
            hooks.enter_context(layer.register_forward_hook(partial(hook, name)))
        yield


class Probed(NamedTuple):
    """What one pass shows of a network."""

    body: nn.Module
    calls: dict[str, tuple[int, ...]]
    """By call, in the order in which they end, the shape of one input's output."""
    classes: int
    shorter: dict[str, tuple[int, ...]]
    """Those shapes for a sequence with one token less, which shows where the positions are."""


def survey(model: Model, inputs: Any) -> Probed:
    body = body_of(model)
    calls, classes = _calls(model, body, inputs)
    shorter: dict[str, tuple[int, ...]] = {}
    if model.token_padding:
        tokens = model.token_padding.real(inputs).shape[1]
        cut = tree_map(lambda x: x[:, :-1] if x.shape[1:2] == (tokens,) else x, inputs)
        with suppress(RuntimeError, ValueError, IndexError, AssertionError):  # one length only
            shorter = _calls(model, body, cut)[0]
    return Probed(body, calls, classes, shorter)


def _calls(model: Model, body: nn.Module, inputs: Any) -> tuple[dict[str, tuple[int, ...]], int]:
    shapes: dict[str, tuple[int, ...]] = {}

    def note(name: str, made: Tensor) -> None:
        shapes[name] = tuple(made.shape)

    with watching(body, [name for name, _ in body.named_modules() if name], note):
        count, classes = model(inputs).logits.shape
    # Some layers work on windows, or on positions that all inputs share.
    others = {_module_name(call) for call, shape in shapes.items() if shape[0] != count}
    return {x: shape[1:] for x, shape in shapes.items() if _module_name(x) not in others}, classes


def choose_layers(network: Probed, patterns: list[str]) -> dict[str, bool]:
    """In the order in which they run, and for each whether its channels come last."""
    body, calls, classes, _ = network
    shapes: Shapes = {}
    for call, shape in calls.items():
        name = _module_name(call)
        shapes[name] = [*shapes.pop(name, []), shape]
    blocks = _default_blocks(body, shapes, classes)
    if not (names := _matching(patterns, shapes, blocks) if patterns else blocks):
        raise Unmet("It reads the layers inside the network, and this one has none.")
    return _layouts(network, {name: shapes[name][0] for name in names})


class Elementary(NamedTuple):
    """Every call of a convolution, a linear layer or an activation, but for the head's."""

    layers: dict[str, bool]
    """As `choose_layers` gives them."""
    channels: int
    """Of all of them together."""
    has_activations: bool
    """Not so if the network calls them as functions, which no hook can see."""


def elementary_layers(network: Probed) -> Elementary:
    body, calls, classes, _ = network
    modules = {name: body.get_submodule(_module_name(name)) for name in calls}
    leaves = {name: x for name, x in modules.items() if not [*x.children()]}
    activations = {name for name, x in leaves.items() if ACTIVATION.search(type(x).__name__)}
    names = [name for name, x in modules.items() if name in activations or isinstance(x, WEIGHTED)]
    if names and names[-1] not in activations and calls[names[-1]] == (classes,):
        del names[-1]  # the head
    layers = _layouts(network, {name: calls[name] for name in names})
    channels = sum(calls[name][-1 if last else 0] for name, last in layers.items())
    return Elementary(layers, channels, bool(activations))


def _module_name(call: str) -> str:
    return re.sub(r"#\d+$", "", call)


def _layouts(network: Probed, shapes: dict[str, tuple[int, ...]]) -> dict[str, bool]:
    body = network.body
    widths = {len(each) for each in body.parameters() if each.ndim}
    sequences = any(isinstance(each, nn.Conv1d) for each in body.modules())
    last = {name: _channels_last(shape, widths, sequences) for name, shape in shapes.items()}
    for name, shape in shapes.items():
        if len(shape) == 2 and (shorter := network.shorter.get(name, shape)) != shape:
            last[name] = shorter[-1] == shape[-1]
    return last


def as_maps(made: Tensor, channels_last: bool) -> Tensor:
    """(batch, channels, positions)"""
    made = made.movedim(-1, 1) if channels_last else made
    return made.reshape(*made.shape[:2], -1).float()


def _matching(patterns: list[str], shapes: Shapes, blocks: list[str]) -> list[str]:
    found: set[str] = set()
    for pattern in patterns:
        if not (names := [name for name in shapes if fnmatchcase(name, pattern)]):
            raise BadInput(
                f"No layer named {pattern!r} gives a tensor with a row for each input. The names "
                f"are those of `named_modules()`, and the default is {', '.join(blocks)}."
            )
        if not (once := [name for name in names if len(shapes[name]) == 1]):
            raise BadInput(
                f"The layer {names[0]!r} runs {len(shapes[names[0]])} times in a pass. Name the "
                "block that holds it, or a layer that runs once."
            )
        found.update(once)
    return [name for name in shapes if name in found]


def _default_blocks(body: nn.Module, shapes: Shapes, classes: int) -> list[str]:
    """The network's largest parts, divided until there are enough, and thinned out evenly."""
    modules = dict(body.named_modules())
    sizes = {
        name: sum(each.numel() for each in module.parameters() if each.ndim > 1)
        for name, module in modules.items()
    }

    def parts(name: str) -> list[str]:
        found: list[str] = []
        for child, _ in modules[name].named_children():
            own = f"{name}.{child}" if name else child
            if own in modules:  # or else it is one that has another name too
                found += [own] if len(shapes.get(own, ())) == 1 else parts(own)
        return found

    chosen = set(parts(""))
    while sum(sizes[name] > 0 for name in chosen) < FEWEST_BLOCKS:
        divisible = [name for name in sorted(chosen) if any(sizes[x] for x in parts(name))]
        if not divisible:
            break
        largest = max(divisible, key=sizes.__getitem__)
        chosen = chosen - {largest} | {*parts(largest)}
    blocks: list[str] = []
    for name in (name for name in shapes if name in chosen):
        if sizes[name] or not blocks:
            blocks.append(name)
        elif _same_kind(shapes[name][0], shapes[blocks[-1]][0]):
            blocks[-1] = name  # an activation, a normalisation or a pooling ends the block
    if blocks[1:] and not any(sizes[name] for name in _up_to(blocks[0], shapes)):
        del blocks[0]  # which only reshapes the input
    if blocks[1:] and shapes[blocks[-1]][0] == (classes,):
        del blocks[-1]  # the head
    count = min(len(blocks), MOST_BLOCKS)
    return [blocks[round(at * (len(blocks) - 1) / max(count - 1, 1))] for at in range(count)]


def _up_to(last: str, shapes: Shapes) -> list[str]:
    return [*shapes][: [*shapes].index(last) + 1]


def _same_kind(shape: tuple[int, ...], earlier: tuple[int, ...]) -> bool:
    """Not so once all positions have been pooled or flattened."""
    return len(shape) == len(earlier) and (shape == earlier or math.prod(shape[1:]) > 1)


def _channels_last(shape: tuple[int, ...], widths: set[int], sequences: bool) -> bool:
    """Convolutions put channels first and transformers last. The weights tell which it is."""
    if (shape[0] in widths) != (shape[-1] in widths):
        return shape[-1] in widths
    return not sequences if len(shape) == 2 else len(shape) > 2 and shape[0] == shape[1] != shape[2]
