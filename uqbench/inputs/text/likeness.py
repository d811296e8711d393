"""Texts that are nearly the same: copies with a typo, another number or a word more.

Two are so if they share most of their runs of four letters, once letter case, punctuation and the
values of numbers are set aside. MinHash finds the candidates, in time that grows linearly.
"""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from uqbench.inputs.neighbours import NO_PAIRS, components

LEAST_SHARED = 0.75
"""Of the runs that either has. One typo in thirty letters leaves that much."""
_BANDS, _PER_BAND = 16, 4  # which offer a pair at that bound with a chance of 0.998
_TRIED = 3  # earlier texts of each bucket
_MOST_OF_A_CLASS = 0.5
_MULTIPLIERS = np.random.RandomState(0).randint(2**63, size=_BANDS * _PER_BAND, dtype="u8") * 2 + 1
_NUMBER, _OTHER = re.compile(r"\d+"), re.compile(r"[\s!-/:-@\[-`{-~\u2000-\u206f\u3000-\u3003]+")


def near_texts(texts: Sequence[str], classes: np.ndarray) -> np.ndarray:
    """(2, pairs) positions."""
    runs = [runs_of(text) for text in texts]
    worded = np.flatnonzero([len(each) for each in runs])
    if len(worded) < 2:
        return NO_PAIRS
    least = np.stack([np.multiply.outer(_MULTIPLIERS, runs[at]).min(axis=1) for at in worded])
    candidates = []
    for buckets in least.reshape(-1, _BANDS, _PER_BAND).sum(axis=2).T:
        order = np.argsort(buckets, kind="stable")
        for gap in range(1, _TRIED + 1):
            same = buckets[order[gap:]] == buckets[order[:-gap]]
            candidates.append(order[:-gap][same] * len(worded) + order[gap:][same])
    pairs = worded[np.stack(np.divmod(np.unique(np.concatenate(candidates)), len(worded)))]
    pairs = pairs[:, [shared(runs[x], runs[y]) >= LEAST_SHARED for x, y in pairs.T]]
    return _without_templates(pairs, classes)


def runs_of(text: str) -> np.ndarray:
    """The distinct runs of four characters, each as a well-mixed number."""
    plain = _OTHER.sub(" ", _NUMBER.sub("0", unicodedata.normalize("NFKC", text).casefold()))
    if not (plain := plain.strip()):
        return np.empty(0, np.uint64)
    codes = np.frombuffer(f" {plain} ".ljust(4).encode("utf-32-le"), "<u4").astype(np.uint64)
    runs = codes[:-3] ^ codes[1:-2] << 16 ^ codes[2:-1] << 32 ^ codes[3:] << 48
    runs = (runs ^ runs >> 31) * np.uint64(0xBF58476D1CE4E5B9)
    return np.unique(runs ^ runs >> 29)


def shared(one: np.ndarray, other: np.ndarray) -> float:
    both = len(np.intersect1d(one, other, assume_unique=True))
    return both / (len(one) + len(other) - both)


def _without_templates(pairs: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Where most of a class follows one template, new texts will follow it too."""
    groups, classes = components(pairs, len(classes)), classes - classes.min()
    (group, of_class), counts = np.unique([groups, classes], axis=1, return_counts=True)
    templates = group[counts > _MOST_OF_A_CLASS * np.bincount(classes)[of_class]]
    return pairs[:, ~np.isin(groups[pairs[0]], templates)]
