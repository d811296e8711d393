"""When two rows are nearly the same, and when equal rows are only chance."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import starmap
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from uqbench.inputs.neighbours import near_pairs
from uqbench.inputs.subset import Subset, read_rows
from uqbench.store.mapped import CHUNK_BYTES, in_threads

WIDEST = 128
"""Wider rows are projected to this, which keeps their distances to within about a tenth."""
_SAMPLED_VALUES = 2**23
_ROWS_TRIED, _FEWEST_TRIED, _SLACK = 400, 15, 1.15
_MOST_SHUFFLED = 512  # columns, beyond which they are an embedding
_FEW_VALUES = 32

Move = tuple[tuple[int, int], ...]
"""Columns, each with a number of steps."""


class StackedRows(NamedTuple):
    """Some rows of each of several arrays, one below the other."""

    parts: Sequence[tuple[np.ndarray, np.ndarray]]
    columns: slice = slice(None)
    features: Callable[[np.ndarray], np.ndarray] = np.asarray
    """What the stored rows stand for."""

    @classmethod
    def of(cls, subsets: list[Subset], columns: slice = slice(None)) -> "StackedRows":
        return cls([(each.data.inputs, each.rows) for each in subsets], columns)

    @property
    def width(self) -> int:
        return self.features(self.parts[0][0][:1]).shape[1]

    def chunks(self) -> Iterator[np.ndarray]:
        size = max(1, CHUNK_BYTES // (8 * self.width))
        for array, rows in self.parts:
            for at in range(0, len(rows), size):
                yield self.features(read_rows(array, rows[at : at + size]))[:, self.columns]

    def sample(self) -> np.ndarray:
        """Evenly spaced rows."""
        count, width = sum(len(rows) for _, rows in self.parts), self.width
        step, start, taken = 1 + count * width // _SAMPLED_VALUES, 0, []
        for array, rows in self.parts:
            stored = read_rows(array, rows[-start % step :: step])
            taken.append(self.features(stored)[:, self.columns])
            start += len(rows)
        return np.vstack(taken).astype(float)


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
    sample = table.sample()
    mean, deviation = sample.mean(axis=0), sample.std(axis=0)
    deviation[deviation <= 1e-7 * np.abs(mean)] = 1

    def points(shuffled: Sequence[int] = ()) -> np.ndarray:
        random = np.random.RandomState(0)

        def of(chunk: np.ndarray) -> np.ndarray:
            rows = chunk - mean
            rows /= deviation
            for column in shuffled:
                random.shuffle(rows[:, column])
            return projected(rows)

        return np.vstack([*(map if shuffled else in_threads)(of, table.chunks())])

    # Where most cells are zeros or categories, rows that agree in those lie close anyway. They
    # still do once the measurements are shuffled. One-hot columns must stay in step.
    measured = [at for at, x in enumerate(sample.T) if len(np.unique(x)) > _FEW_VALUES]
    columns = measured or range(len(mean))
    by_chance = partial(points, columns) if len(columns) <= _MOST_SHUFFLED else None
    return near_pairs([points()], classes, by_chance)


def has_few_possible_rows(table: StackedRows, copies: np.ndarray) -> bool:
    """The table's rows are distinct, and occur `copies` times each.

    Chance repeats a row no more often than it fills a place beside it. That place is a move of a
    step or two away, in whichever way suits the table best, as from one one-hot column to another.
    """
    rows = table.sample()
    tried = np.arange(len(rows))[:: 1 + len(rows) // _ROWS_TRIED]

    @cache
    def steps(column: int) -> np.ndarray:
        """In a column of measurements, any two values are far apart. So are two across a gap."""
        values, ranks = np.unique(rows[:, column], return_inverse=True)
        gaps, few = np.diff(values), len(values) <= max(_FEW_VALUES, len(rows) / 2)
        adjacent = few & (gaps < 1.5 * gaps.min(initial=np.inf))
        return np.r_[0, np.where(adjacent, 1, 3).cumsum()][ranks]

    def moves(row: int) -> Iterator[Move]:
        others, distances = np.arange(len(rows)), np.zeros(len(rows), int)
        for column in range(rows.shape[1]):
            distances += np.abs(steps(column)[others] - steps(column)[row])
            others, distances = others[distances <= 2], distances[distances <= 2]
            if len(others) == 1:
                return
        for other in others[distances > 0]:
            changed = np.flatnonzero(rows[other] != rows[row]).tolist()
            yield tuple((at, steps(at)[other] - steps(at)[row]) for at in changed)

    def filled(move: Move, count: int) -> float:
        exist = [np.isin(steps(at)[tried] + by, steps(at)) for at, by in move]
        possible = np.all(exist, axis=0).sum()
        return count / max(possible, min(_FEWEST_TRIED, len(tried) / 4))

    found = Counter(move for row in tried for move in moves(row))
    most_filled = max(starmap(filled, found.most_common(100)), default=0)
    return bool(_SLACK * most_filled >= np.mean(copies > 1))
