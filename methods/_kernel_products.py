"""DUQ's kernels, the slope of their sum, and the derivatives of both, written out.

With the offsets o_c = W_c f − e_c and the steepness s = −1 / (2nσ²):

    log K_c = s ‖o_c‖²        ∇_f Σ_c K_c = 2s Σ_c K_c W_cᵀ o_c

With many classes a step is spent on products with W, and on passes over arrays of its size.
Autograd makes W's gradient twice and adds the two. Here it is one product.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from ._products import product


def flushed(factors: Tensor) -> Tensor:
    """Zero for those whose products would be denormal, which many processors multiply slowly."""
    return functional.hardshrink(factors, torch.finfo(factors.dtype).tiny ** 0.5)


class KernelsAndSlopes(torch.autograd.Function):
    """log K (batch, classes), and ∇_f Σ_c K_c (count, width) for the first `count` inputs."""

    @staticmethod
    def forward(
        context: Any,
        features: Tensor,
        weights: Tensor,
        centroids: Tensor,
        steepness: float,
        count: int,
    ) -> tuple[Tensor, Tensor]:
        flat = weights.flatten(0, 1)
        offsets = product(flat, features.T).unflatten(0, centroids.shape)  # (classes, n, batch)
        offsets -= centroids[:, :, None]
        log_kernels = steepness * offsets.square().sum(dim=1, keepdim=True)
        factors = flushed(2 * steepness * log_kernels[:, :, :count].exp())  # 2s K
        weighted = factors * offsets[:, :, :count]
        context.save_for_backward(features, flat, offsets, factors, weighted)
        context.steepness = steepness
        return log_kernels[:, 0].T.contiguous(), product(weighted.flatten(0, 1).T, flat)

    @staticmethod
    @once_differentiable
    def backward(context: Any, of_logs: Tensor, of_slopes: Tensor) -> tuple[Tensor | None, ...]:
        features, flat, offsets, factors, weighted = context.saved_tensors
        count = len(of_slopes)
        of_weighted = product(flat, of_slopes.T).view_as(weighted)
        of_logs = of_logs.T[:, None].clone(memory_format=torch.contiguous_format)
        of_logs[:, :, :count] += (of_weighted * weighted).sum(dim=1, keepdim=True)
        of_offsets = flushed(2 * context.steepness * of_logs) * offsets
        of_offsets[:, :, :count].addcmul_(factors, of_weighted)
        both = torch.cat([of_offsets, weighted], dim=2).flatten(0, 1)
        of_weights = product(both, torch.cat([features, of_slopes]))
        wants_features, _, wants_centroids, *_ = context.needs_input_grad
        return (
            product(of_offsets.flatten(0, 1).T, flat) if wants_features else None,
            of_weights.unflatten(0, offsets.shape[:2]),
            -of_offsets.sum(dim=2) if wants_centroids else None,
            None,
            None,
        )
