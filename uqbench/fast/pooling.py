"""Max pooling whose second derivative stays in channels-last."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from uqbench.fast.convolution import Pair, both_axes


def max_pool2d(
    input: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    """Stand in for `functional.max_pool2d`."""
    sizes = kernel_size, stride or kernel_size, padding, dilation
    window: tuple[Any, ...] = (*map(both_axes, sizes), ceil_mode)
    if input.dim() != 4 or not input.requires_grad:
        return functional.max_pool2d(input, *window)
    return MaxPool.apply(input, window)


class MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, window: tuple[Any, ...]) -> Tensor:
        outputs, indices = torch.ops.aten.max_pool2d_with_indices(inputs, *window)
        context.save_for_backward(inputs, indices)
        context.window = window
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        inputs, indices = context.saved_tensors
        # Detached, or the second derivative would build and add a full-size tensor of zeros.
        return MaxPoolGradient.apply(gradient, inputs.detach(), indices, context.window), None


class MaxPoolGradient(torch.autograd.Function):
    """Scatter a gradient to the maxima's places. The derivative gathers from those places."""

    @staticmethod
    def forward(
        context: Any, gradient: Tensor, inputs: Tensor, indices: Tensor, window: tuple[Any, ...]
    ) -> Tensor:
        context.save_for_backward(indices)
        return torch.ops.aten.max_pool2d_with_indices_backward(gradient, inputs, *window, indices)

    @staticmethod
    def backward(context: Any, tangent: Tensor) -> tuple[Tensor, None, None, None]:
        (indices,) = context.saved_tensors
        gathered = _by_pixel(tangent).gather(1, _by_pixel(indices))
        return gathered.unflatten(1, indices.shape[2:]).permute(0, 3, 1, 2), None, None, None


def _by_pixel(tensor: Tensor) -> Tensor:
    """(batch, pixels, channels), which is a view of a channels-last tensor."""
    return tensor.permute(0, 2, 3, 1).flatten(1, 2)
