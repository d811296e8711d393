"""ReLU with a leaner second derivative, and a hard sigmoid that has one at all."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Stand in for `functional.relu`."""
    if input.dim() != 4 or not input.requires_grad:
        return functional.relu(input, inplace)
    return Rectifier.apply(input, inplace)


class Rectifier(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, inplace: bool) -> Tensor:
        outputs = functional.relu(inputs, inplace)
        if inplace:
            context.mark_dirty(inputs)
        context.save_for_backward(outputs)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (outputs,) = context.saved_tensors
        # Detached, or the second derivative would build and add a full-size tensor of zeros.
        return torch.ops.aten.threshold_backward(gradient, outputs.detach(), 0), None


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """Stand in for `functional.hardsigmoid`, from parts that can be differentiated twice."""
    if not input.requires_grad:
        return functional.hardsigmoid(input, inplace)
    outputs = functional.relu6(input + 3) / 6
    return input.copy_(outputs) if inplace else outputs
