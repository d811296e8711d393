"""A module that a Python caller gives. uqbench runs a copy, and never the module itself."""

import copy
import inspect
from functools import cached_property, partial
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from uqbench.inputs.tensors.torch_datasets import TorchData
from uqbench.interface.model import Model
from uqbench.messages.errors import BadInput
from uqbench.networks.adapters import as_model
from uqbench.networks.calling import call, possible_logits, taken_by
from uqbench.networks.heads import Anatomy, find_head, gives
from uqbench.store.tensors import state_digest


class GivenClassifier(BaseModel):
    """A classifier that the detector's caller keeps."""

    weights: str | None = None
    """A hash of the module's. None if the detector takes outputs, and needs no module."""
    anatomy: Anatomy | None = None
    shape: tuple[int, ...]
    """Of one input, or empty if an input is not one tensor."""
    probabilities: bool = False
    """Whether the outputs that it takes hold probabilities in place of logits."""
    stored: bool = True
    """Whether the detector holds weights of its own for it: a head, or what fitting changed."""


class GivenModule:
    def __init__(self, module: Any, device: torch.device) -> None:
        if not isinstance(module, nn.Module):
            raise BadInput(
                f"The model must be an nn.Module, not {type(module).__name__}. For a model of "
                "another framework, pass each set as uqbench.Outputs(features, logits, labels)."
            )
        if isinstance(module, torch.jit.ScriptModule):
            raise BadInput(
                "A TorchScript module hides its layers. Pass the nn.Module that it was made from, "
                "or its outputs: train=uqbench.Outputs(features, logits, labels)."
            )
        self._names = {layer: name for name, layer in _unwrapped(module).named_modules()}
        self.whole, self.device = _copied(_unwrapped(module)), device
        self.whole.to(device)
        self.whole.eval()
        self.name = type(self.whole).__name__
        floats = (each.dtype for each in self.whole.parameters() if each.is_floating_point())
        self.dtype = next(floats, torch.float32)

    @cached_property
    def weights(self) -> str:
        """A hash of them."""
        state = self.whole.state_dict().items()
        return state_digest({k: v.contiguous() for k, v in state if isinstance(v, Tensor)})

    def examine(self, inputs: Any, head: str | nn.Module | None) -> Anatomy:
        if not isinstance(head, str | None) and not any(head is each for each in self._names):
            raise BadInput("`head` must be one of the model's layers, or its name, such as 'fc'.")
        name = self._names[head] if isinstance(head, nn.Module) else head
        try:
            return find_head(self.whole, self.fed(inputs), name)
        except (RuntimeError, TypeError, IndexError, AssertionError) as error:
            given = tree_map(lambda x: f"{x.dtype} {tuple(x.shape)}", inputs)
            raise BadInput(
                f"{self.name} fails on the first inputs, {given}: {error}. They must already be "
                "preprocessed as the model takes them."
            ) from error

    def fed(self, inputs: Any) -> Any:
        """A copy on the module's device, with floats in its type."""

        def moved(values: Tensor) -> Tensor:
            dtype = self.dtype if values.is_floating_point() else None
            return values.detach().to(self.device, dtype, copy=True)

        return tree_map(moved, inputs)

    def reads(self, given: Any, name: str) -> TorchData:
        return TorchData(given, name, partial(taken_by, self.whole), self.device)

    def confirm(self, anatomy: Anatomy, inputs: Any, logits: Tensor, name: str) -> None:
        """The head was found on a few inputs. Refuse it if it does not hold on these."""
        if anatomy.linear:
            own = possible_logits(call(self.whole, self.fed(inputs)))[anatomy.place]
            if not gives(logits[:, -anatomy.outputs :].to(own.dtype), own):
                raise BadInput(
                    f"On {name}, the model changes the output of {anatomy.head!r} before returning "
                    "it. Return that output as it is, or pass each set as uqbench.Outputs."
                )

    def model(self, anatomy: Anatomy) -> Model:
        """A new copy."""
        return as_model(_copied(self.whole), anatomy)


def _unwrapped(module: nn.Module) -> nn.Module:
    while True:
        if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
            module = module.module
        elif "_orig_mod" in module._modules:  # of torch.compile
            module = module.get_submodule("_orig_mod")
        else:
            return module


def _copied(module: nn.Module) -> nn.Module:
    # What a layer kept from its last pass may be part of a graph, which cannot be copied.
    memo: dict[int, Any] = {
        id(value): value.detach().clone()
        for layer in module.modules()
        for value in tree_leaves(vars(layer))
        if isinstance(value, Tensor) and not value.is_leaf
    }
    # Nor are the caller's hooks copied, since what they write to may be large. The model's own are.
    own = {id(layer) for layer in module.modules()}
    for layer in module.modules():
        for hooks in (layer._forward_hooks, layer._forward_pre_hooks):
            bound = [hook for hook in hooks.values() if inspect.ismethod(hook)]
            memo |= {id(hook): hook for hook in bound if id(hook.__self__) not in own}
    try:
        return copy.deepcopy(module, memo)
    except (TypeError, RuntimeError) as error:
        raise BadInput(
            f"uqbench works on a copy of the model, and copy.deepcopy fails on it: {error}"
        ) from error
