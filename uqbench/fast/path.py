"""The switch: inside `fast_path`, the functions that layers call are swapped for faster ones."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from uqbench.fast import activations, attention, batch_norm, convolution, pooling

Replacements = dict[Callable[..., Any], Callable[..., Any]]

WITHOUT_GRADIENTS: Replacements = {torch.conv2d: convolution.conv2d}
WITH_GRADIENTS: Replacements = WITHOUT_GRADIENTS | {
    functional.batch_norm: batch_norm.batch_norm,
    functional.max_pool2d: pooling.max_pool2d,
    functional.relu: activations.relu,
    functional.hardsigmoid: activations.hardsigmoid,
    functional.scaled_dot_product_attention: attention.scaled_dot_product_attention,
    functional.multi_head_attention_forward: attention.multi_head_attention_forward,
}
# Watching calls costs microseconds each, which a small MLP would feel and not win back.
LAYERS_THAT_GAIN = (nn.Conv2d, nn.Hardsigmoid, nn.MultiheadAttention)


@contextmanager
def fast_path(model: nn.Module) -> Iterator[None]:
    """Run `model` faster inside the block, and let it be differentiated twice.

    The model itself is never changed, so it can be copied or saved at any moment, and blocks can
    nest. Only calls made by this thread are affected.
    """
    entered = any(isinstance(mode, FastMode) for mode in _get_current_function_mode_stack())
    if entered or not any(isinstance(module, LAYERS_THAT_GAIN) for module in model.modules()):
        yield
        return
    with FastMode():
        yield


class FastMode(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in WITH_GRADIENTS and _is_ordinary_autograd():
            replacements = WITH_GRADIENTS if torch.is_grad_enabled() else WITHOUT_GRADIENTS
            function = replacements.get(function, function)
        return function(*args, **(kwargs or {}))


def _is_ordinary_autograd() -> bool:
    """The replacements have no rules for `torch.func`, forward mode or mixed precision."""
    return not (
        torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._is_any_autocast_enabled()
    )
