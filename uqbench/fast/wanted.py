"""Which gradients the running backward pass will use."""

from typing import Any

import torch


def wanted_gradients(context: Any, *arguments: torch.Tensor | None) -> list[bool]:
    """Say, for each leading argument of a custom `Function`, whether this pass uses its gradient.

    `needs_input_grad` is fixed during the forward pass, so it asks for weight gradients even in
    `autograd.grad(outputs, inputs)`, which throws them away.
    """
    edges = iter(context.next_functions)  # one for each argument that is a tensor
    return [argument is not None and _is_reached(next(edges)[0]) for argument in arguments]


def _is_reached(node: torch.autograd.graph.Node | None) -> bool:
    if node is None:
        return False
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:
        # PyTorch declines to answer for a leaf whose gradient `autograd.grad` is to return.
        return True
