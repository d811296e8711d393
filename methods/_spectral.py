"""Spectral normalisation: a bound on how far each layer can stretch its input.

A layer whose norm σ exceeds the bound c has its weights multiplied by c / σ. One that starts
above c, as pretrained layers do, is bounded by its initial norm, and so keeps what it has learnt.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.func import functional_call
from torch.nn import functional
from torch.nn.utils import parametrize

from uqbench import Backbone

WARM_UP_ITERATIONS = 15
PROBE_SIDE = 8  # output pixels a side. Larger images add a few percent to a convolution's norm.
TINY = 1e-15


def bound_layers(network: nn.Module, bound: float, *, batch_norm: bool = False) -> None:
    """Bound every linear layer and convolution of the network, in place."""
    for layer in list(network.modules()):
        limit: Limit
        if isinstance(layer, nn.Linear):
            limit = LinearLimit(torch.randn(1, layer.in_features))
        elif isinstance(layer, nn.Conv2d):
            limit = ConvolutionLimit(layer)
        elif batch_norm and isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) and layer.affine:
            limit = BatchNormLimit(layer)
        else:
            continue
        with torch.no_grad():
            for _ in range(WARM_UP_ITERATIONS):
                refine([limit], [layer.weight])
            limit.register_buffer("bound", limit.norm(layer.weight).clamp_min(bound))
        parametrize.register_parametrization(layer, "weight", limit)
    network.register_forward_pre_hook(_bound_together)
    network.register_forward_hook(_forget, always_call=True)


def without_shortcuts(backbone: Backbone | None) -> list[str]:
    """The departure of a network that is not residual. Only in one that is does the bound also
    keep distinct inputs apart, which is the premise of the three papers.
    """
    if backbone is None or backbone.frozen or not backbone.shape or is_residual(backbone):
        return []
    return ["Its network has no residual connections, so the bound keeps no inputs apart."]


def is_residual(backbone: Backbone) -> bool:
    """Whether it adds two tensors that both come from its input."""
    constants = {name: each.detach() for name, each in backbone.named_parameters()}
    inputs = next(iter(constants.values()), torch.empty(0)).new_zeros(2, *backbone.shape)
    with torch.enable_grad():
        features = functional_call(backbone, constants, inputs.requires_grad_())
    waiting, seen = [features.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            sources = [source for source, _ in node.next_functions if source is not None]
            if node.name().startswith("AddBackward") and len(sources) == 2:
                return True
            waiting += sources
    return False


class Limit(nn.Module):
    """Maps a layer's raw weights W to the bounded ones.

    Its `probe` v is the input that the layer stretches most, so that σ = ‖W v‖.
    """

    bound: Tensor
    probe: Tensor
    ready: Tensor | None = None
    """The bounded weights, for the length of a training pass."""

    def forward(self, weight: Tensor) -> Tensor:
        if self.ready is not None:
            return self.ready
        if self.training:
            return Bounded.apply([self], weight)[0]
        return weight / (self.norm(weight) / self.bound).clamp_min(1)

    def norm(self, weight: Tensor) -> Tensor:
        return self.times(weight, self.probe).norm()

    def times(self, weight: Tensor, inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def slope(self, weight: Tensor, inputs: Tensor, outputs: Tensor) -> Tensor:
        """The gradient of ⟨outputs, times(weight, inputs)⟩ for the weight."""
        raise NotImplementedError


class LinearLimit(Limit):
    """Follows its probe by one power iteration a step."""

    def __init__(self, probe: Tensor) -> None:
        super().__init__()
        self.register_buffer("probe", probe / probe.norm())

    def times(self, weight: Tensor, inputs: Tensor) -> Tensor:
        return inputs @ weight.T

    def times_transpose(self, weight: Tensor, outputs: Tensor) -> Tensor:
        return outputs @ weight

    def slope(self, weight: Tensor, inputs: Tensor, outputs: Tensor) -> Tensor:
        return outputs.T @ inputs


class ConvolutionLimit(LinearLimit):
    """The norm of the convolution itself. That of its kernel as a matrix can be far smaller."""

    def __init__(self, layer: nn.Conv2d) -> None:
        # Where windows do not overlap, one of them tells all.
        overlap = any(k > step for k, step in zip(layer.kernel_size, layer.stride, strict=True))
        sides = [PROBE_SIDE * step for step in layer.stride] if overlap else layer.kernel_size
        super().__init__(torch.randn(1, layer.in_channels, *sides))
        padding = [k // 2 if overlap else 0 for k in layer.kernel_size]
        # Dilation only spreads the same convolution over a sparser grid, so it is left out.
        self.window, self.groups = (layer.stride, padding, (1, 1)), layer.groups

    def times(self, weight: Tensor, inputs: Tensor) -> Tensor:
        return functional.conv2d(inputs, weight, None, *self.window, self.groups)

    def times_transpose(self, weight: Tensor, outputs: Tensor) -> Tensor:
        return self._gradient(0, weight, self.probe, outputs)

    def slope(self, weight: Tensor, inputs: Tensor, outputs: Tensor) -> Tensor:
        return self._gradient(1, weight, inputs, outputs)

    def _gradient(self, of: int, weight: Tensor, inputs: Tensor, outputs: Tensor) -> Tensor:
        wanted = [at == of for at in range(3)]
        return torch.ops.aten.convolution_backward(
            outputs, inputs, weight, None, *self.window, False, [0, 0], self.groups, wanted
        )[of]


class BatchNormLimit(Limit):
    """Its norm is the largest |γ| / √variance, and its probe holds that channel's 1 / √variance."""

    def __init__(self, layer: nn.BatchNorm1d | nn.BatchNorm2d) -> None:
        super().__init__()
        self.owner = (layer,)  # in a tuple, or the layer would become its own descendant
        self.register_buffer("probe", torch.zeros_like(layer.weight), persistent=False)

    def norm(self, weight: Tensor) -> Tensor:
        (layer,) = self.owner
        assert layer.running_var is not None
        return (weight * (layer.running_var + layer.eps).rsqrt()).abs().max()

    def times(self, weight: Tensor, inputs: Tensor) -> Tensor:
        return weight * inputs

    def slope(self, weight: Tensor, inputs: Tensor, outputs: Tensor) -> Tensor:
        return outputs * inputs


def refine(limits: Sequence[Limit], weights: Sequence[Tensor]) -> None:
    """Move each probe. A GPU waits for every operator, so the layers share what they can."""
    pairs = [*zip(limits, weights, strict=True)]
    if linear := [(x, weight) for x, weight in pairs if isinstance(x, LinearLimit)]:
        probes = [x.probe for x, _ in linear]
        moved = [x.times_transpose(w, x.times(w, x.probe)).contiguous() for x, w in linear]
        torch._foreach_add_(moved, probes, alpha=TINY)  # or weights of zero would erase a probe
        for probe, own, length in zip(probes, moved, torch._foreach_norm(moved), strict=True):
            torch.div(own, length, out=probe)
    if norms := [(x, weight) for x, weight in pairs if isinstance(x, BatchNormLimit)]:
        layers: list[Any] = [x.owner[0] for x, _ in norms]
        factors = torch._foreach_add([x.running_var for x in layers], [x.eps for x in layers])
        torch._foreach_rsqrt_(factors)
        slopes = torch._foreach_abs(torch._foreach_mul(factors, [weight for _, weight in norms]))
        probes = [x.probe for x, _ in norms]
        torch._foreach_zero_(probes)
        for probe, own in zip(probes, slopes, strict=True):
            probe.scatter_(0, own.argmax(dim=0, keepdim=True), 1)
        torch._foreach_mul_(probes, factors)


class Bounded(torch.autograd.Function):
    """Refines the probes, and gives W / max(1, σ / c) for each layer."""

    @staticmethod
    def forward(context: Any, limits: list[Limit], *weights: Tensor) -> tuple[Tensor, ...]:
        with torch._C._DisableAutocast():
            refine(limits, weights)
            # Copies, since a second pass may refine the probes before this one's backward pass.
            probes = torch._foreach_mul([limit.probe for limit in limits], 1)
            stretched = [x.times(w, v) for x, w, v in zip(limits, weights, probes, strict=True)]
        norms = torch.stack(torch._foreach_norm(stretched))
        excess = norms / torch.stack([limit.bound for limit in limits])
        divisors = excess.clamp_min(1)
        pulls = torch.where(excess >= 1, -1 / (divisors * norms.square()), 0)
        context.save_for_backward(*weights)
        context.parts = limits, probes, stretched, divisors, pulls
        return tuple(w / divisor for w, divisor in zip(weights, divisors, strict=True))

    @staticmethod
    @once_differentiable
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        """With the divisor d, that is g / d − ⟨g, W⟩ ∇σ / (d σ), where ∇σ = W v vᵀ / σ."""
        weights, (limits, probes, stretched, divisors, pulls) = context.saved_tensors, context.parts
        along = [g.flatten() @ w.flatten() for g, w in zip(gradients, weights, strict=True)]
        factors = pulls * torch.stack(along)
        parts = zip(limits, weights, probes, stretched, gradients, divisors, factors, strict=True)
        return None, *(x.slope(w, v, u * by).addcdiv_(g, d) for x, w, v, u, g, d, by in parts)


def _limits_of(network: nn.Module) -> list[tuple[Limit, Tensor]]:
    """Those that come first on their raw weights."""
    lists = (x for x in network.modules() if isinstance(x, parametrize.ParametrizationList))
    return [(x[0], x.original) for x in lists if isinstance(x[0], Limit)]


def _bound_together(network: nn.Module, inputs: Any) -> None:
    if network.training and (pairs := [each for each in _limits_of(network) if each[0].training]):
        limits, weights = zip(*pairs, strict=True)
        for limit, bounded in zip(limits, Bounded.apply(limits, *weights), strict=True):
            limit.ready = bounded


def _forget(network: nn.Module, inputs: Any, outputs: Any) -> None:
    for limit, _ in _limits_of(network) if network.training else ():
        limit.ready = None
