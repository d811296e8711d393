"""Rows of stored data, and dividing them into splits without copying them."""

import hashlib
import mmap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from uqbench.interface.dataset import Data
from uqbench.store.files import digest
from uqbench.store.mapped import CHUNK_BYTES, in_threads


def read_rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Copy rows out of an array. Pages of a memory map are released, so they never pile up."""
    copied = np.asarray(array[rows])
    mapping = getattr(array, "_mmap", None)
    if mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)
    return copied


def _hashes_of(rows: np.ndarray) -> list[bytes]:
    return [hashlib.sha256(row.tobytes()).digest() for row in rows]


def first_positions(numbers: np.ndarray) -> np.ndarray:
    """For each, the first position that has its number."""
    _, first, inverse = np.unique(numbers, return_index=True, return_inverse=True)
    return first[inverse]


@dataclass(frozen=True)
class Subset:
    name: str
    data: Data
    rows: np.ndarray
    labels: np.ndarray
    """The benchmark's class of each row, or -1."""
    data_digest: str
    alike: np.ndarray | None = None
    """If some inputs are nearly the same: for each row, the first row of its group."""

    @classmethod
    def whole(cls, name: str, data: Data, labelled: bool) -> Self:
        count = len(data.inputs)
        labels = data.labels if labelled and data.labels is not None else np.full(count, -1)
        return cls(name, data, np.arange(count), labels.astype(np.int64), data.inputs_digest())

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, keep: np.ndarray) -> Self:
        alike = None if self.alike is None else self.alike[keep]
        return replace(self, rows=self.rows[keep], labels=self.labels[keep], alike=alike)

    @property
    def ids(self) -> list[str]:
        ids = self.data.ids
        return [str(row if ids is None else ids[row]) for row in self.rows]

    @property
    def groups(self) -> list[str] | None:
        """The name of each input's group, which is empty for one that is alone."""
        if (given := self.data.groups) is not None:
            return [str(given[row]) for row in (self.rows if self.alike is None else self.alike)]
        if self.alike is None or self.unit_count == len(self):
            return None
        ids, alone = self.data.ids, np.bincount(self.units)[self.units] == 1
        return [
            "" if single else f"{self.name}: {row if ids is None else ids[row]}"
            for row, single in zip(self.alike, alone, strict=True)
        ]

    @cached_property
    def units(self) -> np.ndarray:
        """Numbers the independent draws from 0 up: each group, and each input that has none."""
        names = (self.groups or np.arange(len(self))) if self.alike is None else self.alike
        return np.unique(names, return_inverse=True)[1]

    @property
    def unit_count(self) -> int:
        return int(self.units.max(initial=-1)) + 1

    @cached_property
    def digest(self) -> str:
        positions = hashlib.sha256(np.stack([self.rows, self.labels]).astype("<i8").data)
        return digest(self.data_digest, positions.hexdigest(), self.groups)

    def chunks(self) -> Iterator[np.ndarray]:
        size = max(1, CHUNK_BYTES // self.data.inputs[0].nbytes)
        for start in range(0, len(self), size):
            yield read_rows(self.data.inputs, self.rows[start : start + size])

    @cached_property
    def row_hashes(self) -> list[bytes]:
        if self.data.hashes is not None:
            return [each.tobytes() for each in self.data.hashes[self.rows]]
        known = self.data._known_hashes
        if len(new := self.where(~known[self.rows].astype(bool))):
            hashes = [each for part in in_threads(_hashes_of, new.chunks()) for each in part]
            known[new.rows] = np.array(hashes, object)
        return known[self.rows].tolist()

    def folds(self, count: int) -> list[Self]:
        """At most `count` parts like those of `divide`, none of which holds all of a class."""
        rest, folds = self, []
        for left in range(count, 1, -1):
            rest, fold = rest.divide(1 / left)
            folds.append(fold)
        # A class of a single group is never held out.
        spare = np.isin(rest.labels, np.concatenate([fold.labels for fold in folds]))
        return [
            fold
            for fold in [*folds, rest.where(spare)]
            if len(fold) and {*self.labels} == {*self.without(fold).labels}
        ]

    def without(self, other: Self) -> Self:
        return self.where(~np.isin(self.rows, other.rows))

    def limited(self, count: int | None) -> Self:
        """At most `count` rows: the same on every machine, and among those of any larger count.

        Each class gives one, and then its share. Rows stay in their groups, which are thinned
        rather than left out, since a few whole groups would say less.
        """
        if count is None or len(self) <= count:
            return self
        own = self.data.labels  # an OoD set may have some, though the benchmark ignores them
        labels = self.labels if own is None or self.labels.min() >= 0 else own[self.rows]
        drawn = np.random.RandomState(0).permutation(len(self))
        _, classes, sizes = np.unique(labels[drawn], return_inverse=True, return_counts=True)
        rank = np.argsort(np.argsort(classes, kind="stable")) - (sizes.cumsum() - sizes)[classes]
        turn = np.where(rank > 0, (rank + 0.5) / sizes[classes], 0)
        return self.where(np.sort(drawn[np.argsort(turn, kind="stable")[:count]]))

    def divide(self, size: int | float) -> tuple[Self, Self]:
        """The rest, and about `size` rows (or that share) of it: the same on every machine.

        Each class gives its share and keeps at least one group. A group is never cut, and counts
        for the class that most of its rows have.
        """
        share = size if isinstance(size, float) else size / len(self)
        unit = self.units
        pairs, votes = np.unique(np.stack([unit, self.labels]), axis=1, return_counts=True)
        unit_label = np.empty(unit.max() + 1, dtype=np.int64)
        by_votes = np.argsort(votes, kind="stable")
        unit_label[pairs[0, by_votes]] = pairs[1, by_votes]  # the last write, the most votes, wins
        unit_size = np.bincount(unit)
        # NumPy keeps the stream of RandomState fixed across versions, unlike default_rng's.
        given = replace(self, alike=None).units
        drawn = np.random.RandomState(0).permutation(given.max() + 1)
        # A group takes its first input's turn, so a few near duplicates move few other inputs.
        order = np.argsort(np.argsort(drawn)[given[np.unique(unit, return_index=True)[1]]])
        taken = np.zeros(len(unit_size), dtype=bool)
        owed = 0.0  # rounding is carried from class to class, so that the total comes out right
        for label in np.unique(unit_label):
            units = order[unit_label[order] == label]
            sizes = np.concatenate([[0], unit_size[units].cumsum()])
            owed += share * sizes[-1]
            count = min(max(1, int(np.abs(sizes - owed).argmin())), len(units) - 1)
            taken[units[:count]] = True
            owed = float(np.clip(owed - sizes[count], -0.5, 0.5))
        return self.where(~taken[unit]), self.where(taken[unit])
