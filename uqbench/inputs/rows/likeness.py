"""When two rows are nearly the same, and when equal rows are only chance."""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from uqbench.inputs.neighbours import near_pairs
from uqbench.inputs.subset import Subset, read_rows
from uqbench.store.mapped import CHUNK_BYTES

WIDEST = 128
"""Wider rows are projected to this, which keeps their distances to within about a tenth."""
_SAMPLED_VALUES = 2**23
_ROWS_TRIED = 200
_FEW_VALUES = 32


class StackedRows(NamedTuple):
    """Some rows of each of several arrays, one below the other."""

    parts: Sequence[tuple[np.ndarray, np.ndarray]]
    columns: slice = slice(None)

    @classmethod
    def of(cls, subsets: list[Subset], columns: slice = slice(None)) -> "StackedRows":
        return cls([(each.data.inputs, each.rows) for each in subsets], columns)

    def chunks(self) -> Iterator[np.ndarray]:
        for array, rows in self.parts:
            size = max(1, CHUNK_BYTES // (8 * array.shape[1]))
            for at in range(0, len(rows), size):
                yield read_rows(array, rows[at : at + size])[:, self.columns]

    def sample(self) -> tuple[np.ndarray, slice]:
        """Evenly spaced rows, and which they are."""
        count, width = sum(len(rows) for _, rows in self.parts), self.parts[0][0].shape[1]
        step, start, taken = 1 + count * width // _SAMPLED_VALUES, 0, []
        for array, rows in self.parts:
            taken.append(read_rows(array, rows[-start % step :: step])[:, self.columns])
            start += len(rows)
        return np.vstack(taken).astype(float), slice(0, None, step)


def projected(rows: np.ndarray) -> np.ndarray:
    """Each column is added to one of `WIDEST`, with a random sign. That needs no large matrix."""
    return rows @ _projection(rows.shape[1]) if rows.shape[1] > WIDEST else rows


@lru_cache(4)
def _projection(width: int) -> csr_array:
    random = np.random.RandomState(0)
    places = np.arange(width), random.permutation(width) % WIDEST
    return csr_array((random.choice([-1.0, 1.0], width), places))


def near_rows(table: StackedRows, classes: np.ndarray) -> np.ndarray:
    """`near_pairs`, with every column on one scale."""
    sample = table.sample()[0]
    mean, deviation = sample.mean(axis=0), sample.std(axis=0)
    deviation[deviation <= 1e-7 * np.abs(mean)] = 1
    points = np.vstack([projected((x - mean) / deviation) for x in table.chunks()])
    if len(mean) > WIDEST:
        return near_pairs(points, classes)

    def shuffled() -> np.ndarray:
        """Where most cells are zeros or categories, rows that agree in those lie close anyway."""
        random, copy = np.random.RandomState(0), points.copy()
        measured = [at for at, x in enumerate(sample.T) if len(np.unique(x)) > _FEW_VALUES]
        for column in measured or range(len(mean)):  # One-hot columns must stay in step.
            random.shuffle(copy[:, column])
        return copy

    return near_pairs(points, classes, shuffled)


def has_few_possible_rows(table: StackedRows, copies: np.ndarray) -> bool:
    """The table's rows are distinct, and occur `copies` times each.

    Where chance makes rows equal, it makes them differ by a step or two at least as often.
    """
    rows, taken = table.sample()
    repeated = np.flatnonzero(copies[taken] > 1)

    @cache
    def steps(column: int) -> np.ndarray:
        """In a column of measurements, any two values are far apart."""
        values, ranks = np.unique(rows[:, column], return_inverse=True)
        return ranks * (1 if len(values) <= max(_FEW_VALUES, len(rows) / 2) else 3)

    def has_neighbour(row: int) -> bool:
        others, distances = np.arange(len(rows)), np.zeros(len(rows), int)
        for column in range(rows.shape[1]):
            distances += np.abs(steps(column)[others] - steps(column)[row])
            others, distances = others[distances <= 2], distances[distances <= 2]
            if len(others) == 1:
                return False
        return True

    tried = repeated[:: 1 + len(repeated) // _ROWS_TRIED]
    return bool(len(tried)) and np.mean([*map(has_neighbour, tried)]) >= 0.8 * np.mean(copies > 1)
