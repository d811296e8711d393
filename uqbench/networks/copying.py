"""Leaving someone else's module as it was: a copy that stands alone, or a loan that is undone."""

import copy
import inspect
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from uqbench.messages.errors import BadInput

Copies = dict[int, Any]
"""By the `id` of each original, as `copy.deepcopy` keeps them."""
_CONTAINERS = (dict, OrderedDict, set)  # of which every layer has a dozen empty ones


def copied(module: nn.Module) -> nn.Module:
    """A deep copy, whose hooks and other functions refer to the copy and not to the original."""
    # What a layer kept from its last pass may be part of a graph, which cannot be copied.
    copies: Copies = {
        id(value): value.detach().clone()
        for layer in module.modules()
        for held in vars(layer).values()
        if type(held) not in _CONTAINERS or held
        for value in tree_leaves([held, getattr(held, "__dict__", None)])
        if isinstance(value, Tensor) and not value.is_leaf
    }
    # The caller's hooks are not copied, since what they write to may be large.
    for layer in module.modules():
        for hook in (*layer._forward_hooks.values(), *layer._forward_pre_hooks.values()):
            if inspect.ismethod(hook):
                copies[id(hook)] = hook
    try:
        whole = copy.deepcopy(module, copies)
    except (TypeError, RuntimeError) as error:
        raise BadInput(
            f"uqbench works on a copy of the model, and copy.deepcopy fails on it: {error}"
        ) from error
    # Under its own `id` it has the originals, which must live for as long as theirs are keys.
    originals = copies[id(copies)]
    for each in [x for key, x in copies.items() if id(x) != key and x is not originals]:
        for held in (each, getattr(each, "__dict__", None)):
            if isinstance(held, dict | list):
                for key, value in [*(held.items() if isinstance(held, dict) else enumerate(held))]:
                    if isinstance(value, FunctionType | MethodType | partial):
                        originals.append(value)
                        held[key] = _rebound(value, copies)
    # A compiled part would be compiled again for each copy, hook and size of batch.
    for layer in (each for each in whole.modules() if "_orig_mod" in each._modules):
        vars(layer)["forward"] = layer.get_submodule("_orig_mod").__call__
    return whole


def _rebound(value: Any, copies: Copies) -> Any:
    """Its counterpart in the copy. Whatever is no part of the model stays shared."""
    if (known := copies.get(id(value), value)) is not value:
        return known
    if isinstance(value, MethodType):
        return MethodType(_rebound(value.__func__, copies), _rebound(value.__self__, copies))
    if type(value) is partial:
        function, *arguments = (_rebound(each, copies) for each in (value.func, *value.args))
        keywords = {key: _rebound(each, copies) for key, each in value.keywords.items()}
        new = partial(function, *arguments, **keywords)
        vars(new).update(vars(value))  # where `functools.wraps` keeps the signature
        return new
    return _rebound_function(value, copies) if isinstance(value, FunctionType) else value


def _rebound_function(function: FunctionType, copies: Copies) -> FunctionType:
    """`deepcopy` shares functions, so a closure over `self` would still reach the original."""
    if id(function) in copies:  # it refers to itself
        return function
    copies[id(function)] = function

    def cell(own: CellType) -> CellType:
        with suppress(ValueError):  # which an empty one raises
            if (new := _rebound(own.cell_contents, copies)) is not own.cell_contents:
                return copies.setdefault(id(own), CellType(new))
        return own

    # In a notebook, a hook finds the model among the global names.
    scope = function.__globals__
    named = {x: scope[x] for x in function.__code__.co_names if x in scope}
    changed = {x: copies[id(y)] for x, y in named.items() if copies.get(id(y), y) is not y}
    new = FunctionType(
        function.__code__,
        scope | changed if changed else scope,
        function.__name__,
        function.__defaults__ and tuple(_rebound(x, copies) for x in function.__defaults__),
        function.__closure__ and tuple(map(cell, function.__closure__)),
    )
    new.__kwdefaults__ = function.__kwdefaults__
    vars(new).update(vars(function))
    copies[id(function)] = new
    return new


@contextmanager
def borrowed(module: nn.Module) -> Iterator[None]:
    """Inside, it holds copies of its tensors. Afterwards it is as it was, in mode and state."""
    layers = [(layer, layer.training) for layer in module.modules()]
    holders = [each for layer, _ in layers for each in (vars(layer), *vars(layer).values())]
    saved: list[Any] = [
        (each, copy.copy(each)) for each in holders if isinstance(each, dict | list)
    ]
    copies: Copies = {}
    try:
        # Even `eval` may write to the weights, as it does where it merges an adapter.
        for holder, content in (pair for pair in saved if isinstance(pair[0], dict)):
            for key, value in content.items():
                if isinstance(value, Tensor) and value.is_leaf:
                    holder[key] = copy.deepcopy(value, copies)
        yield
    finally:
        for holder, content in saved:
            if _identities(holder) == _identities(content):
                continue
            holder.clear()
            if isinstance(holder, list):
                holder.extend(content)
            else:
                holder.update(content)
        for layer, training in layers:
            layer.training = training  # which a scripted layer keeps elsewhere


def _identities(holder: dict[Any, Any] | list[Any]) -> list[int]:
    return [*map(id, holder.values() if isinstance(holder, dict) else holder)]
