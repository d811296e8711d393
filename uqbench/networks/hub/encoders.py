"""The modules that make one vector of each input from what a Hugging Face model gives."""

import inspect
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from uqbench.fast.products import faster_linear_layers
from uqbench.interface.model import TakesTokens
from uqbench.interface.positions import TOKENS
from uqbench.networks.hub.description import Dense, HubModel


def _differentiable_twice(inputs: Tensor) -> Any:
    """PyTorch's fused attention has no second derivative."""
    return sdpa_kernel(SDPBackend.MATH) if inputs.requires_grad else nullcontext()


class TextEncoder(TakesTokens):
    def __init__(self, whole: Any, about: HubModel) -> None:
        super().__init__()
        self.whole, self.is_classifier, self.pooling = whole, about.is_classifier, about.pooling
        self.steps = nn.Sequential(*map(_step, about.steps))
        self.filler = getattr(whole.config, "pad_token_id", None) or 0
        whole.get_input_embeddings().requires_grad_(False)

    def embedded(self, tokens: Tensor) -> Tensor:
        real = TOKENS.real(tokens)
        vectors = self.whole.get_input_embeddings()(tokens.where(real, self.filler))
        return vectors.where(real[:, :, None], torch.nan)

    def forward(self, inputs: Tensor) -> Tensor:
        real = TOKENS.real(inputs)
        if inputs.is_floating_point():
            given = {"inputs_embeds": inputs.where(real[:, :, None], 0)}
        else:
            given = {"input_ids": inputs.where(real, self.filler)}
        # Some tokenizers give an empty text no token at all.
        real = real | (torch.arange(real.shape[1], device=real.device) == 0)
        with _differentiable_twice(inputs), faster_linear_layers(inputs):
            made = self.whole(**given, attention_mask=real.long(), return_dict=True)
        if self.is_classifier:  # whose last layer has been taken off
            return made.logits
        pooled = [_pooled(made.last_hidden_state, real, mode) for mode in self.pooling]
        return self.steps(torch.cat(pooled, dim=1))


def _pooled(outputs: Tensor, real: Tensor, mode: str) -> Tensor:
    """(batch, tokens, width) to (batch, width), by sentence-transformers' names for the ways."""
    real = real[:, :, None]
    if mode == "cls":
        return outputs[:, 0]
    if mode == "max":
        return outputs.where(real, -torch.inf).amax(dim=1)
    weights = real.long().cumsum(dim=1) * real if mode in ("weightedmean", "lasttoken") else real
    if mode == "lasttoken":
        weights = weights == weights.amax(dim=1, keepdim=True)
    total = (weights := weights.to(outputs.dtype)).sum(dim=1)
    return (outputs * weights).sum(dim=1) / (total.sqrt() if "sqrt" in mode else total)


class _Normalised(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return functional.normalize(features)


def _step(step: Dense | str) -> nn.Module:
    if not isinstance(step, Dense):
        return _Normalised()
    steps = nn.Sequential()
    steps.add_module("linear", nn.Linear(step.in_features, step.out_features, step.bias))
    return steps.append(getattr(nn, step.activation)())


class ImageEncoder(nn.Module):
    def __init__(self, whole: Any, about: HubModel, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.whole, self.is_classifier = whole, about.is_classifier
        side = getattr(whole.config, "image_size", None)
        can_stretch = "interpolate_pos_encoding" in inspect.signature(whole.forward).parameters
        stretches = can_stretch and shape[1:] != (side, side)
        self.options = {"interpolate_pos_encoding": True} if stretches else {}

    def forward(self, inputs: Tensor) -> Tensor:
        with _differentiable_twice(inputs):
            made = self.whole(pixel_values=inputs, return_dict=True, **self.options)
        if self.is_classifier:
            return made.logits
        pooled = getattr(made, "pooler_output", None)
        return made.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)
