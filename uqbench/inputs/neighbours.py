"""Pairs of points that are far nearer to each other than the data around them explains.

Among independent points in m dimensions, about k r^m lie within r times the distance to the k-th
neighbour. That number is a pair's p-value, and Benjamini and Hochberg's rule picks the pairs. So
the threshold follows the data: it is strict where different inputs look alike, and where few have
a twin. docs/splits.md has the limits.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

NO_PAIRS = np.empty((2, 0), np.int64)
SCALES = {8: 0.05, 32: 0.05, 256: 0.001}
"""By k, which a burst must be shorter than: the share of false pairs that is allowed. Look-alikes,
such as the ones among digits, form clusters too, so a long burst must stand out more."""
_LARGEST_RATIO = 0.7
_PAIRS_EACH = 16  # which is enough to connect a burst
_BLOCK = 1026  # points that are all compared with each other. Half of it must exceed twice any k.
_TREES = 3
_FEWEST = 7
_MUCH, _MOST = 0.25, 0.5  # of a class's inputs
_WIDE = 0.6  # of its spread
_GAP = 1.7  # times the longest pair of a group


def near_pairs(
    views: Sequence[np.ndarray],
    classes: np.ndarray,
    by_chance: Callable[[], np.ndarray] | None = None,
) -> np.ndarray:
    """(2, pairs) positions of inputs that are near in any view, which has a point for each.

    `by_chance` gives points like these that are known to be independent. Pairs that are as
    frequent there do not count. Time and memory grow linearly, but for a logarithm.
    """
    if len(classes) < _FEWEST:
        return NO_PAIRS
    pairs = np.hstack([_pairs_in(points, classes, by_chance) for points in views])
    groups = components(pairs, len(classes))
    parts = groups * (np.ptp(classes) + 1) + classes
    shares = _sizes(parts) / _sizes(classes)
    if shares[pairs[0]].max(initial=0) <= _MUCH:
        return pairs
    # Where a chain runs through much of a class, new inputs will be just as near. A burst may be
    # wide too, in a view that shows only its noise.
    wide = [_variances(x, parts)[1] > _WIDE**2 * _variances(x, classes)[1] for x in views]
    chained = ((shares > _MUCH) & np.all(wide, axis=0)) | ((shares > _MOST) & np.any(wide, axis=0))
    return pairs[:, ~np.isin(groups[pairs[0]], groups[chained])]


def components(pairs: np.ndarray, count: int) -> np.ndarray:
    """For each position, a number that it shares with all that pairs lead to."""
    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def _pairs_in(
    points: np.ndarray, classes: np.ndarray, by_chance: Callable[[], np.ndarray] | None
) -> np.ndarray:
    search = _Search(points, classes)
    if not _significant(*(tested := search.tested(trees=1)), len(points)).any():
        return NO_PAIRS  # One tree finds most pairs, so further ones would change no figure.
    if len(points) > _BLOCK:
        tested = search.tested(trees=_TREES - 1)
    null = _Search(by_chance(), classes).tested(trees=1) if by_chance else None
    pairs, chosen = tested[0], _significant(*tested, len(points), null)
    chosen[-1] = _set_apart(pairs, search.distances, chosen[-1], len(points))
    return pairs[:, chosen.any(axis=0)]


def _set_apart(
    pairs: np.ndarray, distances: np.ndarray, chosen: np.ndarray, count: int
) -> np.ndarray:
    """Of the chosen pairs, those whose group has a gap around it, unlike a piece of a continuum."""
    groups, longest = components(pairs[:, chosen], count), np.zeros(count)
    own, other = groups[pairs]
    np.maximum.at(longest, own[chosen], distances[chosen])
    close = (own != other) & (distances < _GAP * longest[own])
    beside = np.unique(own[close] * count + pairs[1, close]) // count
    outsiders = np.bincount(beside, minlength=count)
    return chosen & (outsiders[own] < np.maximum(2, np.bincount(groups)[own] / 4))


class _Search:
    """Each tree halves the points again and again, along the line through two of them."""

    def __init__(self, points: np.ndarray, classes: np.ndarray) -> None:
        self._points = np.ascontiguousarray(points, np.result_type(points, np.float32))
        self._ranks = np.minimum([*SCALES], (len(points) - 1) // 3)
        self._reach = np.full((len(points), 2, len(SCALES)), np.inf)  # of the neighbours k and 2k
        self._spread = np.sqrt(np.add(*_variances(self._points, classes)))  # to those of its class
        self._random = np.random.RandomState(0)  # whose stream NumPy keeps fixed
        self._pairs: list[np.ndarray] = []
        self._distances: list[np.ndarray] = []

    @property
    def distances(self) -> np.ndarray:
        return np.concatenate(self._distances)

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
            ratios = self.distances[:, None] / np.minimum(*usual[pairs])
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
    """(scales, pairs)"""
    chosen = np.zeros(chances.shape, bool)
    for scale, allowed in enumerate(SCALES.values()):
        # With k points paired, the others are those that could be paired by chance.
        paired = np.arange(1, count + 1)
        cuts = allowed * paired / np.maximum(count - paired, count / 3)
        if null:
            false = _least(null[0], null[1][scale], count)
            cuts = np.minimum(cuts, false[(allowed * paired).astype(int)])
        passing = _least(pairs, chances[scale], count) < cuts
        chosen[scale] = chances[scale] < cuts[passing].max(initial=0)
    return chosen


def _least(pairs: np.ndarray, chances: np.ndarray, count: int) -> np.ndarray:
    """Each point's smallest p-value, in order."""
    least = np.ones(count)
    np.minimum.at(least, pairs[0], chances)
    return np.sort(least)


def _variances(points: np.ndarray, sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's squared distance from the mean of its set, and that set's mean of those."""
    sets, squares = np.unique(sets, return_inverse=True)[1], np.empty(len(points))
    shares = csr_array((1 / _sizes(sets), (sets, np.arange(len(points)))))
    means = shares @ points
    for part in np.array_split(np.arange(len(points)), 1 + len(points) // _BLOCK):
        squares[part] = np.square(points[part] - means[sets[part]]).sum(axis=1)
    return squares, (shares @ squares)[sets]


def _sizes(sets: np.ndarray) -> np.ndarray:
    _, numbers, counts = np.unique(sets, return_inverse=True, return_counts=True)
    return counts[numbers]
