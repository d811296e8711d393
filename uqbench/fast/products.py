"""Matrix products through oneDNN. PyTorch's own are MKL's, which leaves AVX-512 unused on AMD."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from uqbench.fast.path import is_ordinary_autograd
from uqbench.fast.wanted import wanted_gradients

LARGE = 2**16  # entries of a matrix, from which oneDNN wins back the cost of a call
ONE_DNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Stand in for `functional.linear`."""
    large = max(input.numel(), weight.numel()) >= LARGE and input.numel() and weight.ndim == 2
    if not (ONE_DNN and large and input.is_cpu and input.dtype == weight.dtype == torch.float32):
        return functional.linear(input, weight, bias)
    return _Linear.apply(input.flatten(0, -2), weight, bias).unflatten(0, input.shape[:-1])


class _Linear(torch.autograd.Function):
    """Its derivatives are products too, so it has any number of them."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs, weight, bias)
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, bias = context.saved_tensors
        for_inputs, for_weight, for_bias = wanted_gradients(context, inputs, weight, bias)
        return (
            linear(gradient, weight.T) if for_inputs else None,
            linear(gradient.T, inputs.T) if for_weight else None,
            gradient.sum(dim=0) if for_bias else None,
        )


class _Swapping(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return (linear if function is functional.linear else function)(*args, **(kwargs or {}))


def faster_linear_layers(inputs: Tensor) -> AbstractContextManager[object]:
    """For a network that spends its time in them."""
    gains = ONE_DNN and inputs.is_cpu and not torch.compiler.is_exporting()
    return _Swapping() if gains and is_ordinary_autograd() else nullcontext()
