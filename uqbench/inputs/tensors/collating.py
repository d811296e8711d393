"""Batching items that are dictionaries, as Hugging Face's data sets give them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate


@dataclass
class Uneven:
    """A column whose items differ in shape. That matters only if the model takes it."""

    items: list[np.ndarray]

    def padded(self, value: int) -> Tensor | None:
        """None unless they are sequences."""
        if any(item.ndim != 1 for item in self.items):
            return None
        return pad_sequence([*map(torch.tensor, self.items)], True, value)


def collate(items: Sequence[Any]) -> Any:
    """PyTorch's own would transpose a column of lists, and fail on one of PIL images."""
    first = items[0]
    if isinstance(first, Mapping):
        return {key: _column([item[key] for item in items]) for key in first}
    if isinstance(first, tuple | list) and first and isinstance(first[0], Mapping):
        return [collate(each) for each in zip(*items, strict=True)]
    return default_collate(list(items))


def _column(values: list[Any]) -> Tensor | Uneven | None:
    """None unless they are numbers."""
    if not isinstance(values[0], Tensor | np.ndarray | np.generic | list | tuple | int | float):
        return None
    try:
        tensors = [x if isinstance(x, Tensor) else torch.tensor(np.array(x)) for x in values]
    except (TypeError, ValueError):
        return None
    if len({each.shape for each in tensors}) > 1:
        return Uneven([each.numpy() for each in tensors])
    return default_collate(tensors)
