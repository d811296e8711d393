"""Pairs of points that are far nearer to each other than the data around them explains.

Among independent points in m dimensions, about k r^m lie within r times the distance to the k-th
neighbour. That number is a pair's p-value, and Benjamini and Hochberg's rule picks the pairs. So
the threshold follows the data: it is strict where different inputs look alike, and where few have
a twin. docs/your-data.md has the limits.
"""

from collections.abc import Callable

import numpy as np

NO_PAIRS = np.empty((2, 0), np.int64)
SCALES = {8: 0.05, 32: 0.05, 256: 0.001}
"""By k, which a burst must be shorter than: the share of false pairs that is allowed. Look-alikes,
such as the ones among digits, form clusters too, so a long burst must stand out more."""
_LARGEST_RATIO = 0.7
_PAIRS_EACH = 16  # which is enough to connect a burst
_BLOCK = 1026  # points that are all compared with each other. Half of it must exceed twice any k.
_TREES = 3
_FEWEST = 7


def near_pairs(
    points: np.ndarray, classes: np.ndarray, by_chance: Callable[[], np.ndarray] | None = None
) -> np.ndarray:
    """(2, pairs) positions. Time and memory grow linearly with the points, but for a logarithm.

    `by_chance` gives points like these that are known to be independent. Pairs that are as
    frequent there do not count.
    """
    if len(points) < _FEWEST:
        return NO_PAIRS
    search = _Search(points, classes)
    if not _significant(*(tested := search.tested(trees=1)), len(points)).any():
        return NO_PAIRS  # One tree finds most pairs, so further ones would change no figure.
    if len(points) > _BLOCK:
        tested = search.tested(trees=_TREES - 1)
    null = _Search(by_chance(), classes).tested(trees=1) if by_chance else None
    return tested[0][:, _significant(*tested, len(points), null)]


class _Search:
    """Each tree halves the points again and again, along the line through two of them."""

    def __init__(self, points: np.ndarray, classes: np.ndarray) -> None:
        self._points = np.ascontiguousarray(points, np.result_type(points, np.float32))
        self._ranks = np.minimum([*SCALES], (len(points) - 1) // 3)
        self._reach = np.full((len(points), 2, len(SCALES)), np.inf)  # of the neighbours k and 2k
        self._spread = _class_spreads(self._points, classes)
        self._random = np.random.RandomState(0)  # whose stream NumPy keeps fixed
        self._pairs: list[np.ndarray] = []
        self._distances: list[np.ndarray] = []

    def tested(self, trees: int) -> tuple[np.ndarray, np.ndarray]:
        """With so many more trees: the pairs that could be near, and p-values (scales, pairs)."""
        waiting = [np.arange(len(self._points))] * trees
        while waiting:
            if len(part := waiting.pop()) <= _BLOCK:
                self._compare(part)
                continue
            one, other = self._points[self._random.choice(part, 2)]
            order = np.argsort(self._points[part] @ (one - other), kind="stable")
            waiting += np.array_split(part[order], 2)
        pairs, reach = np.hstack(self._pairs), self._reach
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            # Twice the neighbours lie within 2^(1/m) times the distance. One is taken off m, as
            # data that drifts, such as a sensor's, is thinner nearby than afar.
            growth = np.nan_to_num(np.log2(reach[:, 1] / reach[:, 0]), nan=np.inf)
            dimensions = 1 / np.median(growth, axis=0) - 1
            # Small classes are no bursts, however far apart they are.
            usual = np.minimum(reach[:, 0], self._spread[:, None])
            ratios = np.concatenate(self._distances)[:, None] / np.minimum(*usual[pairs])
            chances = np.where(ratios < _LARGEST_RATIO, self._ranks * ratios**dimensions, np.inf)
        return pairs, chances.T

    def _compare(self, block: np.ndarray) -> None:
        own, ranks = self._points[block], self._ranks
        lengths, ones = np.einsum("ij,ij->i", own, own), np.ones(len(own), own.dtype)
        squares = np.c_[own, lengths, ones] @ np.c_[-2 * own, ones, lengths].T
        np.fill_diagonal(squares, np.inf)
        ordered = np.sort(squares, axis=1)
        kth = np.sqrt(ordered[:, [ranks - 1, 2 * ranks - 1]].clip(min=0), dtype=float)
        self._reach[block] = np.minimum(self._reach[block], kth)
        widest = np.square(_LARGEST_RATIO * np.minimum(kth[:, 0, -1], self._spread[block]))
        most = np.minimum(ordered[:, min(_PAIRS_EACH, len(block)) - 1], widest)
        most = np.where(widest > 0, most, -np.inf).astype(squares.dtype)
        rows, columns = np.divmod(np.flatnonzero(squares <= most[:, None]), len(block))
        self._pairs.append(np.stack([block[rows], block[columns]]))
        self._distances.append(np.sqrt(squares[rows, columns].clip(min=0), dtype=float))


def _significant(
    pairs: np.ndarray,
    chances: np.ndarray,
    count: int,
    null: tuple[np.ndarray, np.ndarray] | None = None,
) -> np.ndarray:
    chosen = np.zeros(pairs.shape[1], bool)
    for scale, allowed in enumerate(SCALES.values()):
        # With k points paired, the others are those that could be paired by chance.
        paired = np.arange(1, count + 1)
        cuts = allowed * paired / np.maximum(count - paired, count / 3)
        if null:
            false = _least(null[0], null[1][scale], count)
            cuts = np.minimum(cuts, false[(allowed * paired).astype(int)])
        passing = _least(pairs, chances[scale], count) < cuts
        chosen |= chances[scale] < cuts[passing].max(initial=0)
    return chosen


def _least(pairs: np.ndarray, chances: np.ndarray, count: int) -> np.ndarray:
    """Each point's smallest p-value, in order."""
    least = np.ones(count)
    np.minimum.at(least, pairs[0], chances)
    return np.sort(least)


def _class_spreads(points: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each point's root mean square distance to those of its class, or the median if that is more.

    So a class that is much tighter than most can be one burst.
    """
    squares, order = np.empty(len(points)), np.argsort(classes, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(classes[order])) + 1):
        mean = points[members].mean(axis=0, dtype=float)
        for part in np.array_split(members, 1 + len(members) // _BLOCK):
            squares[part] = np.square(points[part] - mean).sum(axis=1)
        squares[members] += squares[members].mean()
    return np.sqrt(np.maximum(squares, np.median(squares)))
