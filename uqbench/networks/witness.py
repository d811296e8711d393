"""Made-up inputs with a module's logits for them, by which a detector knows its module again."""

import math
from collections.abc import Mapping
from typing import Any, Self

import torch
from pydantic import BaseModel, FiniteFloat
from torch import Tensor
from torch.utils._pytree import tree_leaves

KEPT_LOGITS = 16
_COUNT = 2
_GOLDEN = (math.sqrt(5) - 1) / 2


class MadeUp(BaseModel):
    """One tensor of the inputs. It holds nothing of the caller's data but the shape."""

    key: str | None
    shape: tuple[int, ...]
    integer: int | None
    """Every entry of a token or a mask. None for floats."""
    dtype: str

    @classmethod
    def like(cls, key: str | None, part: Tensor) -> Self:
        integer = None if part.is_floating_point() else min(int(part.max()), 1)
        dtype = str(part.dtype).removeprefix("torch.")
        return cls(key=key, shape=part.shape[1:], integer=integer, dtype=dtype)

    def tensor(self) -> Tensor:
        shape = _COUNT, *self.shape
        if self.integer is not None:
            return torch.full(shape, self.integer, dtype=getattr(torch, self.dtype))
        # By arithmetic, since a random generator's stream may change between releases.
        return (torch.arange(math.prod(shape)).double() * _GOLDEN).frac().float().view(shape)


class Witness(BaseModel):
    parts: list[MadeUp]
    logits: list[list[FiniteFloat]] = []

    @classmethod
    def like(cls, inputs: Any) -> Self:
        named = isinstance(inputs, Mapping)
        parts = inputs.items() if named else [(None, part) for part in tree_leaves(inputs)]
        return cls(parts=[MadeUp.like(key, part) for key, part in parts])

    def inputs(self) -> Any:
        if self.parts[0].key is not None:
            return {part.key: part.tensor() for part in self.parts}
        tensors = tuple(part.tensor() for part in self.parts)
        return tensors if tensors[1:] else tensors[0]
