"""Which positions of a padded sequence are real, in the inputs and in a layer's output."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves


@dataclass(frozen=True)
class Padding:
    entry: int | str | None
    """The part of the inputs that shows it. None if they are one tensor."""
    value: int | None
    """What that mask or those tokens hold at padding. None if the part holds lengths."""

    def real(self, inputs: Any) -> Tensor:
        """(batch, tokens)"""
        shown = inputs if self.entry is None else inputs[self.entry]
        if self.value is not None:
            return shown != self.value
        tokens = next(each for each in tree_leaves(inputs) if each.ndim > 1)
        return torch.arange(tokens.shape[1], device=shown.device) < shown[:, None]

    def real_at(self, inputs: Any, positions: int) -> Tensor | None:
        """(batch, positions) for a layer's output. None if it has no padding to leave out."""
        real = self.real(inputs)
        tokens, lengths = real.shape[1], real.sum(dim=1, keepdim=True)
        if positions == 1 or real.all():
            return None
        if positions == tokens:
            return real | (lengths == 0)
        if any(each.ndim > 1 and each.shape[1] != tokens for each in tree_leaves(inputs)):
            return None  # the layer may be working on an image beside the text
        # A class token or a convolution changes the length by a few, and a stride divides it.
        strided = 2 * positions <= tokens + 1
        kept = -(-lengths * positions // tokens) if strided else lengths + positions - tokens
        first = torch.arange(positions, device=real.device) < kept.clamp_min(1)
        return torch.where(real[:, :1], first, first.flip(1))


class _AfterTokens(Padding):
    def real(self, inputs: Any) -> Tensor:
        return ~inputs[:, :, 0].isnan() if inputs.is_floating_point() else inputs != self.value


PADDING = -1
"""What follows a text's tokens. No vocabulary has it, so a row shows where its text ends."""
TOKENS = _AfterTokens(None, PADDING)
"""Of the texts that uqbench reads: −1 among tokens. Among their embeddings it is NaN, which stays
padding whatever a method adds to it."""


def reduced_without_padding(
    reduce: Callable[[Tensor], Tensor], maps: Tensor, real: Tensor
) -> Tensor:
    """`reduce` of the real positions in `maps` (batch, channels, positions), length by length."""
    lengths = real.sum(dim=1)
    groups = [(lengths == length).nonzero()[:, 0] for length in lengths.unique()]
    parts = [maps[rows].mT[real[rows]].view(len(rows), -1, maps.shape[1]).mT for rows in groups]
    return torch.cat([*map(reduce, parts)])[torch.cat(groups).argsort()]
