"""The switch: inside `fast_path`, the functions that layers call are swapped for faster ones."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from uqbench.fast import activations, attention, batch_norm, convolution, pooling

Replacements = dict[Callable[..., Any], Callable[..., Any]]

FOR_LAYOUT: Replacements = {torch.conv2d: convolution.conv2d_in_channels_last}
# PyTorch's own versions of these have no second derivative.
FOR_GRADIENTS: Replacements = FOR_LAYOUT | {
    functional.hardsigmoid: activations.hardsigmoid,
    functional.scaled_dot_product_attention: attention.scaled_dot_product_attention,
    functional.multi_head_attention_forward: attention.multi_head_attention_forward,
}
# These only change speed. They run in Python, so ordinary training is better off without them.
FOR_INPUT_GRADIENTS: Replacements = FOR_GRADIENTS | {
    torch.conv2d: convolution.conv2d,
    functional.batch_norm: batch_norm.batch_norm,
    functional.max_pool2d: pooling.max_pool2d,
    functional.relu: activations.relu,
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
    """Swap calls for their replacements.

    A leaf that wants a gradient and is no parameter is taken for an input that a method will
    differentiate against. The graph keeps it alive, so it marks the step for as long as needed.
    """

    def __init__(self) -> None:
        super().__init__()
        self.differentiated_input: Callable[[], Tensor | None] = lambda: None

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        first = args[0] if args else None
        wanted = isinstance(first, Tensor) and first.requires_grad and first.is_leaf
        if wanted and not isinstance(first, nn.Parameter):
            self.differentiated_input = weakref.ref(first)
        if function in FOR_INPUT_GRADIENTS and is_ordinary_autograd():
            function = self._replacements().get(function, function)
        return function(*args, **(kwargs or {}))

    def _replacements(self) -> Replacements:
        if not torch.is_grad_enabled():
            return FOR_LAYOUT
        return FOR_GRADIENTS if self.differentiated_input() is None else FOR_INPUT_GRADIENTS


def is_ordinary_autograd() -> bool:
    """The replacements have no rules for `torch.func`, forward mode or mixed precision."""
    return not (
        torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._is_any_autocast_enabled()
    )
