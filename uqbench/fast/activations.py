"""A hard sigmoid that has a second derivative, and a ReLU that has a cheaper one."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """Stand in for `functional.hardsigmoid`, from parts that can be differentiated twice."""
    if not input.requires_grad:
        return functional.hardsigmoid(input, inplace)
    outputs = functional.relu6(input + 3) / 6
    return input.copy_(outputs) if inplace else outputs


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Stand in for `functional.relu`."""
    return ReLU.apply(input, inplace) if input.requires_grad else functional.relu(input, inplace)


class ReLU(torch.autograd.Function):
    """PyTorch's own second derivative builds a full-size tensor of zeros, and adds it."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, inplace: bool) -> Tensor:
        outputs = inputs.relu_() if inplace else inputs.relu()
        context.mark_dirty(*[inputs] * inplace)
        context.save_for_backward(outputs)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (outputs,) = context.saved_tensors
        return torch.ops.aten.threshold_backward(gradient, outputs.detach(), 0), None
