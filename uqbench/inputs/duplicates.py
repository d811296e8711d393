"""Groups of inputs that are the same or nearly the same, such as the frames of a burst."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from uqbench.inputs.kind import InputKind
from uqbench.inputs.neighbours import components
from uqbench.inputs.subset import Subset, first_positions

_COMMON_COPIES, _COMMON_SHARE = 50, 0.05
"""An input with more copies than both, such as a row of zeros, will come again in new data too."""
_LEAST_EXCESS = 0.1


class Likeness(NamedTuple):
    """For each input of a subset, a number that it shares with those like it in any subset."""

    equal: np.ndarray
    same: np.ndarray
    """Equal, and not by chance."""
    near: np.ndarray


def likeness(kind: InputKind, subsets: list[Subset]) -> list[Likeness]:
    hashes = np.array([content for each in subsets for content in each.row_hashes], object)
    labels = np.concatenate([each.labels for each in subsets])
    ends = np.cumsum([len(each) for each in subsets])[:-1]
    content = pd.factorize(hashes)[0]
    _, first, copies = np.unique(content, return_index=True, return_counts=True)
    are_first = np.split(np.isin(np.arange(len(content)), first), ends)
    distinct = [each.where(own) for each, own in zip(subsets, are_first, strict=True)]
    chance = copies > max(_COMMON_COPIES, _COMMON_SHARE * len(content))
    if len(first) <= len(set(labels)) or (
        copies.max() > 1 and kind.repeat_by_chance(distinct, copies)
    ):
        chance[:] = True
    same = np.where(chance[content], np.arange(len(content)), first[content])
    pairs = first[kind.near_pairs(distinct, labels[first])]
    near = components(np.hstack([pairs, [np.arange(len(same)), same]]), len(same))
    return [*map(Likeness, *(np.split(each, ends) for each in (content, same, near)))]


def grouped(subset: Subset, near: np.ndarray) -> Subset:
    """With those groups, joined to any that the user gave."""
    positions = np.arange(len(subset))
    links = [[positions, first_positions(near)], [positions, first_positions(subset.units)]]
    joined = components(np.hstack(links), len(subset))
    # Blank slices, say, can link all patients. Then the user's groups are the better guide.
    chained = subset.groups and np.bincount(joined).max() > len(subset) / 2
    if chained or joined.max() + 1 == subset.unit_count:
        return subset
    return replace(subset, alike=subset.rows[first_positions(joined)])


def copies_from(earlier: Likeness, later: Likeness) -> np.ndarray:
    """Which inputs of `later` are copies of those in `earlier`.

    Chance makes a new input equal to an earlier one as often as an earlier one has an equal (Good
    and Turing). Where they are equal far more often than that, all count.
    """
    equal, copies = np.isin(later.equal, earlier.equal), np.bincount(earlier.equal)
    expected = (copies[earlier.equal] > 1).mean()
    noise = np.sqrt(expected * (1 - expected) * (1 / len(equal) + 2 / len(earlier.equal)))
    beyond_chance = equal.mean() > expected + max(3 * noise, _LEAST_EXCESS)
    return equal if beyond_chance else np.isin(later.same, earlier.same)
