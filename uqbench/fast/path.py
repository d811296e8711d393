"""The switch: inside `fast_path`, the functions that layers call are swapped for faster ones."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from uqbench.fast import batch_norm, convolution

REPLACEMENTS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.conv2d: convolution.conv2d,
    functional.batch_norm: batch_norm.batch_norm,
}


class FastMode(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return REPLACEMENTS.get(function, function)(*args, **(kwargs or {}))


@contextmanager
def fast_path(model: nn.Module) -> Iterator[None]:
    """Run `model` faster inside the block. The model itself is not changed."""
    active = any(
        isinstance(m, FastMode) for m in torch.overrides._get_current_function_mode_stack()
    )
    if active or not any(isinstance(module, nn.Conv2d) for module in model.modules()):
        yield
        return
    with FastMode():
        yield
