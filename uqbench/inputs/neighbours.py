"""Pairs of points that are far nearer to each other than the data around them explains.

Among independent points in m dimensions, about k r^m lie within r times the distance to the k-th
neighbour. That number is a pair's p-value, and Benjamini and Hochberg's rule picks the pairs. So
the threshold follows the data: it is strict where different inputs look alike, and where few have
a twin. docs/your-data.md has the limits.
"""

from collections.abc import Callable, Iterator

import numpy as np

NO_PAIRS = np.empty((2, 0), np.int64)
SCALES = {32: 0.05, 256: 0.001}
"""By k, which a burst must be shorter than: the share of false pairs that is allowed. Look-alikes,
such as the ones among digits, form clusters too, so a long burst must stand out more."""
_LARGEST_RATIO = 0.7
_PAIRS_EACH = 16  # which is enough to connect a burst
_BLOCK = 1536  # points that are all compared with each other
_TREES = 4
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
    pairs, chances = _tested(points, classes, 1)
    if not _significant(pairs, chances, len(points)).any():
        return NO_PAIRS  # One tree finds most pairs, so further ones would change no figure.
    if len(points) > _BLOCK:
        pairs, chances = _tested(points, classes, _TREES)
    null = _tested(by_chance(), classes, 1) if by_chance else None
    return pairs[:, _significant(pairs, chances, len(points), null)]


def _tested(points: np.ndarray, classes: np.ndarray, trees: int) -> tuple[np.ndarray, np.ndarray]:
    """The pairs that could be near, and their p-values (scales, pairs)."""
    ranks = np.minimum([*SCALES], (len(points) - 1) // 3)
    reach = np.full((len(points), 2, len(ranks)), np.inf)  # to the neighbours k and 2k
    spread, found, distances = _class_spreads(points, classes), [], []
    for block in _blocks(points, trees):
        own = points[block].astype(np.result_type(points, np.float32))
        lengths = np.einsum("ij,ij->i", own, own)
        squares = own @ (-2 * own).T + lengths
        squares += lengths[:, None]
        np.fill_diagonal(squares, np.inf)
        ordered = np.sort(squares, axis=1)
        kth = np.sqrt(ordered[:, [ranks - 1, 2 * ranks - 1]].clip(min=0), dtype=float)
        reach[block] = np.minimum(reach[block], kth)
        widest = np.square(_LARGEST_RATIO * np.minimum(kth[:, 0, -1], spread[block]))
        most = np.minimum(ordered[:, min(_PAIRS_EACH, len(block)) - 1], widest)
        most = np.where(widest > 0, most, -np.inf).astype(squares.dtype)
        rows, columns = np.divmod(np.flatnonzero(squares <= most[:, None]), len(block))
        found.append(np.stack([block[rows], block[columns]]))
        distances.append(np.sqrt(squares[rows, columns].clip(min=0), dtype=float))
    pairs = np.hstack(found)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        # Twice the neighbours lie within 2^(1/m) times the distance. No burst reaches that far.
        growth = np.nan_to_num(np.log2(reach[:, 1] / reach[:, 0]), nan=np.inf)
        dimensions = 1 / np.median(growth, axis=0)
        # A small class is no burst, however far it is from the others.
        usual = np.minimum(reach[:, 0], spread[:, None])[pairs].min(axis=0)
        ratios = np.concatenate(distances)[:, None] / usual
        return pairs, np.where(ratios < _LARGEST_RATIO, ranks * ratios**dimensions, np.inf).T


def _significant(
    pairs: np.ndarray,
    chances: np.ndarray,
    count: int,
    null: tuple[np.ndarray, np.ndarray] | None = None,
) -> np.ndarray:
    chosen = np.zeros(pairs.shape[1], bool)
    for scale, allowed in enumerate(SCALES.values()):
        least = _least(pairs, chances[scale], count)
        false = count * least
        if null:
            others = _least(null[0], null[1][scale], count)
            false = np.maximum(false, np.searchsorted(others, least, side="right"))
        passing = least[false <= allowed * np.arange(1, count + 1)]
        chosen |= chances[scale] <= passing.max(initial=-1)
    return chosen


def _least(pairs: np.ndarray, chances: np.ndarray, count: int) -> np.ndarray:
    """Each point's smallest p-value, in order."""
    least = np.ones(count)
    np.minimum.at(least, pairs[0], chances)
    return np.sort(least)


def _class_spreads(points: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each point, the root mean square distance between two of its class."""
    spreads, order = np.empty(len(points)), np.argsort(classes, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(classes[order])) + 1):
        sample = points[members[:: 1 + len(members) // _BLOCK]]
        spreads[members] = np.sqrt(2 * sample.var(axis=0, dtype=float).sum())
    return spreads


def _blocks(points: np.ndarray, trees: int) -> Iterator[np.ndarray]:
    """The leaves of trees that halve the points along the line through two of them."""
    random = np.random.RandomState(0)  # whose stream NumPy keeps fixed
    waiting = [np.arange(len(points))] * trees
    while waiting:
        if len(part := waiting.pop()) <= _BLOCK:
            yield part
            continue
        one, other = points[random.choice(part, 2)].astype(np.result_type(points, np.float32))
        waiting += np.array_split(part[np.argsort(points[part] @ (one - other), kind="stable")], 2)
