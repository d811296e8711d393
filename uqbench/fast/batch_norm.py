"""Train-mode batch normalisation, with a second derivative made from the fused first one."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from uqbench.fast.wanted import wanted_gradients


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Stand in for `functional.batch_norm`."""
    known = training and weight is not None and input.dim() == 4 and input.numel() > input.shape[1]
    if not known:
        return functional.batch_norm(
            input, running_mean, running_var, weight, bias, training, momentum, eps
        )
    return BatchNorm.apply(input, weight, bias, running_mean, running_var, momentum, eps)


class BatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        inputs: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        running_mean: Tensor | None,
        running_variance: Tensor | None,
        momentum: float,
        epsilon: float,
    ) -> Tensor:
        outputs, mean, inverse_deviation = torch.native_batch_norm(
            inputs, weight, bias, running_mean, running_variance, True, momentum, epsilon
        )
        context.save_for_backward(inputs, weight, bias, mean, inverse_deviation)
        context.epsilon = epsilon
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, bias, mean, inverse_deviation = context.saved_tensors
        wanted = wanted_gradients(context, inputs, weight, bias)
        arguments = _laid_out_like(gradient, inputs), inputs, weight, mean, inverse_deviation
        if wanted == [True, False, False]:
            return BatchNormGradient.apply(*arguments, context.epsilon), *[None] * 6
        return *_gradients(*arguments, context.epsilon, wanted), *[None] * 4


class BatchNormGradient(torch.autograd.Function):
    """The gradient for batch normalisation's input.

    In one channel of M values, with weight γ, inverse deviation r and x̂ = r (x − mean), the
    gradient g becomes Jg = γ r (g − Σg / M − x̂ Σgx̂ / M). Against a tangent v, and with
    T = Σvg − Σv Σg / M − Σvx̂ Σgx̂ / M, the derivatives of ⟨v, Jg⟩ = γ r T are

        for g:  Jv, because J is symmetric
        for γ:  r T
        for x:  −(r / M) (γ r T x̂ + Jv Σgx̂ + Jg Σvx̂)
    """

    @staticmethod
    def forward(
        context: Any,
        gradient: Tensor,
        inputs: Tensor,
        weight: Tensor,
        mean: Tensor,
        inverse_deviation: Tensor,
        epsilon: float,
    ) -> Tensor:
        arguments = gradient, inputs, weight, mean, inverse_deviation
        result, *sums = _gradients(*arguments, epsilon, [True, True, True])
        context.save_for_backward(*arguments, result, *sums)
        context.epsilon = epsilon
        return result

    @staticmethod
    def backward(context: Any, tangent: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            # The saved statistics are constants to autograd, so it would be silently wrong.
            raise NotImplementedError("Train-mode batch normalisation has no third derivative.")
        gradient, inputs, weight, mean, inverse_deviation, result, gradient_moment, gradient_sum = (
            context.saved_tensors
        )
        count = inputs.numel() // inputs.shape[1]
        tangent = _laid_out_like(tangent, inputs)
        for_gradient, tangent_moment, tangent_sum = _gradients(
            tangent, inputs, weight, mean, inverse_deviation, context.epsilon, [True, True, True]
        )
        zeros, ones = _zeros_and_ones(inputs.shape[1], inputs.dtype, inputs.device)
        # Σvg. The fused kernel gets it with no full-size temporary.
        for_weight = _gradients(tangent, gradient, ones, zeros, ones, 0.0, [False, True, False])[1]
        for_weight.addcmul_(tangent_sum, gradient_sum, value=-1 / count)
        for_weight.addcmul_(tangent_moment, gradient_moment, value=-1 / count)
        for_weight *= inverse_deviation

        factor = inverse_deviation / -count
        slope = factor * weight * for_weight * inverse_deviation
        offset = zeros.addcmul(slope, mean, value=-1)
        for_inputs = torch.addcmul(_per_channel(offset), inputs, _per_channel(slope))
        for_inputs.addcmul_(for_gradient, _per_channel(factor * gradient_moment))
        for_inputs.addcmul_(result, _per_channel(factor * tangent_moment))
        return for_gradient, for_inputs, for_weight, None, None, None


def _gradients(
    gradient: Tensor,
    inputs: Tensor,
    weight: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    epsilon: float,
    wanted: list[bool],
) -> tuple[Tensor, ...]:
    """Jg, Σgx̂ and Σg: the gradients for input, weight and bias; None where not wanted."""
    return torch.ops.aten.native_batch_norm_backward(
        gradient, inputs, weight, None, None, mean, inverse_deviation, True, epsilon, wanted
    )


@lru_cache(maxsize=64)
def _zeros_and_ones(count: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    zeros = torch.zeros(count, dtype=dtype, device=device)
    return zeros, zeros + 1


def _laid_out_like(tensor: Tensor, model: Tensor) -> Tensor:
    """The fused kernel is slow unless its two large arguments share one dense layout."""
    return tensor if tensor.stride() == model.stride() else torch.empty_like(model).copy_(tensor)


def _per_channel(values: Tensor) -> Tensor:
    return values.view(1, -1, 1, 1)
