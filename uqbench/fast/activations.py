"""A hard sigmoid that has a second derivative."""

from torch import Tensor
from torch.nn import functional


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """Stand in for `functional.hardsigmoid`, from parts that can be differentiated twice."""
    if not input.requires_grad:
        return functional.hardsigmoid(input, inplace)
    outputs = functional.relu6(input + 3) / 6
    return input.copy_(outputs) if inplace else outputs
