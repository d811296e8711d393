"""Tensors as a kind of input. uqbench stores only a hash and a sketch of each."""

from typing import Any

import numpy as np
import torch
from torch.utils._pytree import keystr, tree_leaves_with_path

from uqbench.inputs.kind import InputKind
from uqbench.inputs.neighbours import NO_PAIRS
from uqbench.inputs.rows.likeness import (
    WIDEST,
    StackedRows,
    has_few_possible_rows,
    near_rows,
    projected,
)
from uqbench.inputs.sketches import mostly_flat, near_images, sketches_of
from uqbench.inputs.subset import Subset
from uqbench.inputs.tensors.scales import as_images

# A sketch's type says what it is of.
_IMAGES, _MEASUREMENTS, _CODES = np.int16, np.float32, np.int64


def sketched(inputs: Any) -> np.ndarray:
    """A row for each input of a batch."""
    named = tree_leaves_with_path(inputs)
    parts = [x.detach().cpu() for path, x in named if "mask" not in keystr(path) or not named[1:]]
    if len(parts) == 1 and (images := as_images(parts[0])) is not None:
        return sketches_of(images.float())
    parts = parts or [named[0][1].detach().cpu()]
    rows = torch.cat([each.reshape(len(each), -1).double() for each in parts], dim=1).numpy()
    if not any(each.is_floating_point() for each in parts):
        return rows[:, : WIDEST * (rows.shape[1] <= WIDEST)].astype(_CODES)  # none for a long text
    return projected(np.nan_to_num(rows, posinf=0, neginf=0)).astype(_MEASUREMENTS)


class Tensors(InputKind):
    noun = "preprocessed tensors"

    def near_pairs(self, subsets: list[Subset], classes: np.ndarray) -> np.ndarray:
        if table := _table(subsets, _IMAGES):
            return near_images(np.vstack([*table.chunks()]), classes)
        return near_rows(table, classes) if (table := _table(subsets, _MEASUREMENTS)) else NO_PAIRS

    def repeat_by_chance(self, subsets: list[Subset], copies: np.ndarray) -> bool:
        if table := _table(subsets, _IMAGES):
            return mostly_flat(table.sample())
        table = _table(subsets, _MEASUREMENTS) or _table(subsets, _CODES)
        return table is not None and has_few_possible_rows(table, copies)


def _table(subsets: list[Subset], dtype: type) -> StackedRows | None:
    """Their sketches, if all have that type and one width."""
    parts = [(x.data.sketches, x.rows) for x in subsets if x.data.sketches is not None]
    alike = {(own.dtype.type, own.shape[1]) for own, _ in parts if own.size}
    usable = len(parts) == len(subsets) and len(alike) == 1 and alike.pop()[0] is dtype
    return StackedRows(parts) if usable else None
