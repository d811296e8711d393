"""Convolution in channels-last, with a second derivative made of first-derivative kernels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from uqbench.fast.wanted import wanted_gradients

Pair = int | Sequence[int]

# oneDNN's input gradient vectorises over input channels, which grey images cannot fill.
MOST_CHANNELS_FOR_PRODUCT = 1


class Sweep(NamedTuple):
    stride: tuple[int, int]
    padding: tuple[int, int]
    dilation: tuple[int, int]
    groups: int


def conv2d_in_channels_last(input: Tensor, *arguments: Any, **options: Any) -> Tensor:
    """Stand in for `torch.conv2d`, changing only the layout. Later layers follow this one."""
    return torch.conv2d(channels_last(input) if input.dim() == 4 else input, *arguments, **options)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor:
    """Stand in for `torch.conv2d`."""
    if isinstance(padding, str) or input.dim() != 4 or weight.dim() != 4:
        return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)
    sweep = Sweep(both_axes(stride), both_axes(padding), both_axes(dilation), groups)
    # The kernels follow the input's layout, so on a GPU a copy of the weights is only a wait.
    weight = channels_last(weight) if weight.is_cpu else weight
    return Convolution.apply(channels_last(input), weight, bias, sweep)


def channels_last(tensor: Tensor) -> Tensor:
    """Give a (batch, channels, height, width) tensor strides that kernels read as channels-last.

    With one channel both layouts are the same memory, so `contiguous` changes nothing and kernels
    choose the other layout for their output. `to` forces the strides.
    """
    return tensor.to(memory_format=torch.channels_last)


class Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, sweep: Sweep
    ) -> Tensor:
        context.save_for_backward(inputs, weight, bias)
        context.sweep = sweep
        return torch.conv2d(inputs, weight, bias, *sweep)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, bias = context.saved_tensors
        wanted = wanted_gradients(context, inputs, weight, bias)
        gradient = channels_last(gradient)
        if wanted == [True, False, False]:
            result = ConvolutionGradient.apply(gradient, weight, inputs.detach(), context.sweep)
            return result, None, None, None
        return *_gradients(gradient, inputs, weight, context.sweep, wanted), None


class ConvolutionGradient(torch.autograd.Function):
    """The gradient for a convolution's input. `inputs` gives only the shape.

    It is linear in `gradient` and in `weight`: ⟨tangent, result⟩ = ⟨conv(tangent, weight),
    gradient⟩. So its own derivatives are an ordinary forward pass and an ordinary weight gradient.
    PyTorch gets the latter by swapping batch and channels, which is much slower.
    """

    @staticmethod
    def forward(
        context: Any, gradient: Tensor, weight: Tensor, inputs: Tensor, sweep: Sweep
    ) -> Tensor:
        context.save_for_backward(gradient, weight)
        context.sweep = sweep
        if inputs.is_cpu and inputs.shape[1] <= MOST_CHANNELS_FOR_PRODUCT and sweep.groups == 1:
            return _input_gradient_as_product(gradient, inputs, weight, sweep)
        return _gradients(gradient, inputs, weight, sweep, [True, False, False])[0]

    @staticmethod
    def backward(context: Any, tangent: Tensor) -> tuple[Tensor | None, ...]:
        gradient, weight = context.saved_tensors
        sweep = context.sweep
        wants_gradient, wants_weight = wanted_gradients(context, gradient, weight)
        tangent = channels_last(tangent)
        for_gradient = for_weight = None
        if wants_weight:
            for_weight = _gradients(gradient, tangent, weight, sweep, [False, True, False])[1]
        if wants_gradient:
            for_gradient = torch.conv2d(tangent, weight, None, *sweep)
        return for_gradient, for_weight, None, None


def _gradients(
    gradient: Tensor, inputs: Tensor, weight: Tensor, sweep: Sweep, wanted: list[bool]
) -> list[Any]:
    """The gradients for input, weight and bias; None where not wanted."""
    *window, groups = sweep
    results = torch.ops.aten.convolution_backward(
        gradient, inputs, weight, weight.shape[:1], *window, False, [0, 0], groups, wanted
    )
    return [result if want else None for result, want in zip(results, wanted, strict=True)]


def _input_gradient_as_product(
    gradient: Tensor, inputs: Tensor, weight: Tensor, sweep: Sweep
) -> Tensor:
    taps = weight.flatten(1).T[:, :, None, None]
    patches = torch.conv2d(gradient, taps).flatten(2)  # (batch, taps, positions)
    stride, padding, dilation, _ = sweep
    return functional.fold(patches, inputs.shape[2:], weight.shape[2:], dilation, padding, stride)


def both_axes(value: Pair) -> tuple[int, int]:
    sizes = [value] if isinstance(value, int) else value
    return sizes[0], sizes[-1]
