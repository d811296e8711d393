"""Spectral normalisation: a bound on how far each layer can stretch its input.

A layer whose norm σ exceeds the bound c has its weights multiplied by c / σ. One that starts
above c, as pretrained layers do, is bounded by its initial norm, and so keeps what it has learnt.
"""

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional
from torch.nn.grad import conv2d_input
from torch.nn.utils import parametrize

from uqbench import Backbone

WARM_UP_ITERATIONS = 15
PROBE_SIDE = 8  # output pixels a side. Larger images add a few percent to a convolution's norm.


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
                limit.refine(layer.weight)
            limit.register_buffer("bound", limit.norm(layer.weight).clamp_min(bound))
        parametrize.register_parametrization(layer, "weight", limit)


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
    """Maps a layer's raw weights to the bounded ones."""

    bound: Tensor

    def forward(self, weight: Tensor) -> Tensor:
        if self.training:
            with torch.no_grad():
                self.refine(weight)
        return weight / (self.norm(weight) / self.bound).clamp_min(1)

    def norm(self, weight: Tensor) -> Tensor:
        raise NotImplementedError

    def refine(self, weight: Tensor) -> None:
        """Improve the estimate of the norm, if it is one."""


class LinearLimit(Limit):
    """Follows the input that the layer stretches most, by one power iteration a step."""

    probe: Tensor

    def __init__(self, probe: Tensor) -> None:
        super().__init__()
        self.register_buffer("probe", probe / probe.norm())

    def norm(self, weight: Tensor) -> Tensor:
        # Cloned, since a second pass may refine the probe before this one's backward pass.
        return self.times(weight, self.probe.clone()).norm()

    def refine(self, weight: Tensor) -> None:
        stretched = self.times_transpose(weight, self.times(weight, self.probe))
        length = stretched.norm()
        # Weights that start at zero would erase the probe for good.
        self.probe.copy_(torch.where(length > 0, stretched / length, self.probe))

    def times(self, weight: Tensor, inputs: Tensor) -> Tensor:
        return inputs @ weight.T

    def times_transpose(self, weight: Tensor, outputs: Tensor) -> Tensor:
        return outputs @ weight


class ConvolutionLimit(LinearLimit):
    """The norm of the convolution itself. That of its kernel as a matrix can be far smaller."""

    def __init__(self, layer: nn.Conv2d) -> None:
        # Where windows do not overlap, one of them tells all.
        overlap = any(k > step for k, step in zip(layer.kernel_size, layer.stride, strict=True))
        sides = [PROBE_SIDE * step for step in layer.stride] if overlap else layer.kernel_size
        super().__init__(torch.randn(1, layer.in_channels, *sides))
        padding = [k // 2 if overlap else 0 for k in layer.kernel_size]
        # Dilation only spreads the same convolution over a sparser grid, so it is left out.
        self.geometry = (layer.stride, padding, 1, layer.groups)

    def times(self, weight: Tensor, inputs: Tensor) -> Tensor:
        return functional.conv2d(inputs, weight, None, *self.geometry)

    def times_transpose(self, weight: Tensor, outputs: Tensor) -> Tensor:
        return conv2d_input(self.probe.shape, weight, outputs, *self.geometry)


class BatchNormLimit(Limit):
    """Its norm is the largest |γ| / √variance."""

    def __init__(self, layer: nn.BatchNorm1d | nn.BatchNorm2d) -> None:
        super().__init__()
        self.owner = (layer,)  # in a tuple, or the layer would become its own descendant

    def norm(self, weight: Tensor) -> Tensor:
        (layer,) = self.owner
        assert layer.running_var is not None
        return (weight * (layer.running_var + layer.eps).rsqrt()).abs().max()
