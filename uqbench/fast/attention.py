"""Fused attention that can be differentiated twice."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    """Stand in for `functional.scaled_dot_product_attention`."""
    options |= {"attn_mask": attn_mask, "dropout_p": dropout_p, "is_causal": is_causal}
    # Dropout cannot be replayed, and a learned mask would be a fourth input.
    if dropout_p or (attn_mask is not None and attn_mask.requires_grad):
        return _unfused(query, key, value, **options)
    fused = functional.scaled_dot_product_attention(query, key, value, **options)
    return Switch.apply(fused, query, key, value, options)


def multi_head_attention_forward(*arguments: Any, **options: Any) -> Any:
    """Stand in for the function behind `nn.MultiheadAttention`, whose inner calls are not seen."""
    with sdpa_kernel(SDPBackend.MATH):
        return functional.multi_head_attention_forward(*arguments, **options)


class Switch(torch.autograd.Function):
    """Send the gradient to the fused kernel, unless the backward pass is building a graph."""

    @staticmethod
    def forward(
        context: Any, fused: Tensor, query: Tensor, key: Tensor, value: Tensor, options: Any
    ) -> Tensor:
        context.save_for_backward(query, key, value)
        context.options = options
        return fused.detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():
            return gradient, None, None, None, None
        # Views keep the three gradients apart when one tensor plays several parts.
        parts = [part.view_as(part).requires_grad_() for part in context.saved_tensors]
        outputs = _unfused(*parts, **context.options)
        return None, *torch.autograd.grad(outputs, parts, gradient, create_graph=True), None


def _unfused(*arguments: Tensor, **options: Any) -> Tensor:
    with sdpa_kernel(SDPBackend.MATH):
        return functional.scaled_dot_product_attention(*arguments, **options)  # type: ignore[arg-type]
