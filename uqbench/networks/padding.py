"""Finding how someone else's inputs show their padding, and whether the module ignores it."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from uqbench.inputs.tensors.torch_datasets import MASK, rows_of
from uqbench.interface.positions import Padding
from uqbench.networks.agreement import FAILURES, agree, returned_by
from uqbench.networks.heads import Anatomy

_NOTICEABLE = 0.01  # of the largest logit


def padding_token(module: nn.Module) -> int | None:
    """The one that it declares: in a Hugging Face configuration, or in an embedding."""
    declared = [getattr(getattr(x, "config", None), "pad_token_id", None) for x in module.modules()]
    declared += [x.padding_idx for x in module.modules() if isinstance(x, nn.Embedding)]
    return next((each for each in declared if isinstance(each, int)), None)


def find_padding(module: nn.Module, anatomy: Anatomy, inputs: Any) -> Padding | None:
    """By a mask, or else by lengths, or else by the tokens."""
    given = inputs.items() if isinstance(inputs, Mapping) else enumerate(inputs)
    parts: dict[Any, Any] = {None: inputs} if isinstance(inputs, Tensor) else dict(given)
    parts = {entry: part for entry, part in parts.items() if isinstance(part, Tensor)}
    if MASK in parts and parts[MASK].ndim == 2:
        return Padding(MASK, 0)
    sequences = [entry for entry, part in parts.items() if part.ndim in (2, 3)]
    if not sequences:
        return None
    first = next((entry for entry in sequences if "mask" not in str(entry)), sequences[0])
    tokens, others = parts[first], [entry for entry in parts if entry != first]
    # PyTorch's masks are true at padding, and Hugging Face's are false.
    for value, entry in ((x, y) for x in (0, 1) for y in others if _may_be("mask", y)):
        if _hides_padding(parts[entry], value, tokens):
            return Padding(entry, value)
    for entry in (each for each in others if _may_be("len", each) and parts[each].ndim == 1):
        if _are_lengths(parts[entry], tokens):
            return Padding(entry, None)
    if tokens.ndim != 2 or tokens.is_floating_point() or tokens.shape[1] < 4:
        return None
    if (declared := padding_token(module)) is not None:
        return Padding(first, declared)
    # Undeclared, 0 counts as padding only if the module treats it so.
    ended = tokens.clone()
    ended[:, -(tokens.shape[1] // 2) :] = 0
    trial = tree_map(lambda part: ended if part is tokens else part, inputs)
    found = Padding(first, 0)
    return found if sees_padding(module, anatomy, found, trial) is False else None


def _may_be(word: str, entry: Any) -> bool:
    return not isinstance(entry, str) or word in entry.lower()


def _hides_padding(mask: Tensor, value: int, tokens: Tensor) -> bool:
    """Padding is the same token throughout, and never a whole input."""
    if mask.shape != tokens.shape[:2] or not ((mask == 0) | (mask == 1)).all():
        return False
    hidden = tokens[mask == value]
    return bool((mask != value).any(dim=1).all() and (hidden == hidden[:1]).all())


def _are_lengths(lengths: Tensor, tokens: Tensor) -> bool:
    if lengths.is_floating_point() or lengths.max() > tokens.shape[1]:
        return False
    real = torch.arange(tokens.shape[1], device=lengths.device) < lengths[:, None]
    return _hides_padding(real, 0, tokens)


@torch.no_grad()
def sees_padding(module: nn.Module, anatomy: Anatomy, padding: Padding, inputs: Any) -> bool | None:
    """Whether the shortest input's logits change with less padding. None if there is no telling."""
    shortest = int(padding.real(inputs).sum(dim=1).argmin())
    longer = rows_of(inputs, slice(shortest, shortest + 1))
    real = padding.real(longer)[0]
    width, at_the_start = len(real), bool(real[-1])
    spare = int((~(real if at_the_start else real.flip(0))).int().cumprod(dim=0).sum())
    if not spare:
        return None
    cut = (spare + 1) // 2
    kept = slice(cut, None) if at_the_start else slice(width - cut)
    shorter = tree_map(lambda x: x[:, kept] if x.shape[1:2] == (width,) else x, longer)
    try:
        one, other = (returned_by(module, anatomy, each) for each in (shorter, longer))
    except FAILURES:  # it takes one length only
        return None
    return not agree(one, other, anatomy, _NOTICEABLE)
