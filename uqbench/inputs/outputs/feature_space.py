"""From what an estimator's last step is handed to features among which distances mean something."""

from functools import lru_cache
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, FiniteFloat
from scipy import sparse

from uqbench.inputs.outputs.checking import Head

WIDEST_SPARSE = 1024
"""Wider sparse rows are projected to this, which keeps their cosines to within about 0.03."""
MOST_CATEGORIES = 64  # of a column, beyond which the rarest count as unseen
_PLACES = 4  # that each column is projected to


class FeatureSpace(BaseModel):
    """It is learnt from the training split alone."""

    columns: int
    sparse: bool
    categories: dict[int, list[str]] = {}
    """By column, those that each get an indicator, with one more for any other."""
    gaps: dict[int, FiniteFloat] = {}
    """By column with missing values, what stands for them. An indicator marks them."""
    scales: dict[int, tuple[FiniteFloat, FiniteFloat]] = {}
    """By column, what is subtracted from it and what it is then divided by."""

    @classmethod
    def of(cls, handed: Any, training: bool) -> Self | None:
        """None unless it is a table. Only from `training` data are values learnt."""
        if not sparse.issparse(handed) and (handed := _table(handed)) is None:
            return None
        space = cls(columns=handed.shape[1], sparse=sparse.issparse(handed))
        if space.sparse:
            largest = abs(_finite(handed)).max(axis=0).toarray().ravel() * training
            space.scales = {int(at): (0.0, largest[at]) for at in np.flatnonzero(largest > 1)}
            return space
        for at in _of_categories(handed):
            counts = _names(handed.iloc[:, at]).value_counts()[: MOST_CATEGORIES * training]
            space.categories[at] = sorted(counts.index)
        if training:
            space._learn(space._numbers(handed))
        return space

    @property
    def width(self) -> int:
        if self.sparse:
            return min(self.columns, WIDEST_SPARSE)
        return self.columns + len(self.gaps) + sum(map(len, self.categories.values()))

    def features(self, handed: Any) -> np.ndarray:
        """(inputs, width) in float32."""
        mean, deviation = self._scale()
        if self.sparse:
            rows = _finite(handed) @ sparse.diags_array(1 / deviation)
            wide = self.columns > WIDEST_SPARSE
            return (rows @ _projection(self.columns) if wide else rows).toarray().astype("f4")
        table = _table(handed.toarray() if sparse.issparse(handed) else handed)
        assert table is not None
        numbers, usual, indicators = self._numbers(table), mean.copy(), []
        usual[[*self.gaps]] = [*self.gaps.values()]
        missing = np.isnan(numbers)
        numbers = (np.where(missing, usual, numbers) - mean) / deviation
        for at, names in self.categories.items():
            codes = pd.Index(names, dtype=object).get_indexer(_names(table.iloc[:, at]))
            numbers[:, at] = codes < 0
            indicators.append(codes[:, None] == np.arange(len(names)))
        return np.hstack([numbers, missing[:, [*self.gaps]], *indicators], dtype="f4")

    def head(self, weight: np.ndarray, bias: np.ndarray) -> Head | None:
        """The layer that gives from the features what this one gives from the columns."""
        if self.width != self.columns or self.categories:
            return None
        mean, deviation = self._scale()
        return (weight * deviation).astype("f4"), (bias + weight @ mean).astype("f4")

    def __str__(self) -> str:
        done = {
            f"{len(self.scales):,} are brought to one scale": self.scales,
            f"{len(self.categories):,} hold categories, which get indicators": self.categories,
            f"{len(self.gaps):,} have missing values, which are marked": self.gaps,
            f"all are projected to {self.width:,} at random": self.width < self.columns,
        }
        changes = "; ".join(sentence for sentence, holds in done.items() if holds)
        return f"{self.columns:,} columns" + f" ({changes})" * bool(changes)

    def _learn(self, numbers: np.ndarray) -> None:
        known = np.ma.masked_invalid(numbers)
        mean, deviation = known.mean(axis=0).filled(0), known.std(axis=0).filled(0)
        self.gaps = {int(at): mean[at] for at in np.flatnonzero(np.isnan(numbers).any(axis=0))}
        indicators = ((known == 0) | (known == 1)).filled(True).all(axis=0)
        if (
            self.categories
            or self.gaps
            or not _of_one_kind((known.max(axis=0) - known.min(axis=0)).filled(0))
        ):
            deviation[deviation <= 1e-7 * np.abs(mean)] = 1
            self.scales = {int(at): (mean[at], deviation[at]) for at in np.flatnonzero(~indicators)}

    def _numbers(self, table: pd.DataFrame) -> np.ndarray:
        """With NaN for what is missing, and 0 for a category."""
        numbers, kept = np.zeros(table.shape), ~np.isin(range(self.columns), [*self.categories])
        numbers[:, kept] = table.iloc[:, kept].to_numpy(float, na_value=np.nan)
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def _scale(self) -> tuple[np.ndarray, np.ndarray]:
        both = np.tile([0.0, 1.0], (self.columns, 1))
        both[[*self.scales]] = np.reshape([*self.scales.values()], (-1, 2))
        return both[:, 0], both[:, 1]


def _of_one_kind(ranges: np.ndarray) -> bool:
    """As pixels are, which vary little where they matter little, and so are best left alone."""
    shares = np.sort(ranges[ranges > 0]) / (ranges.max() or 1)
    return not len(shares) or (shares[0] > 0.01 and shares[len(shares) // 4] > 0.25)


def _table(handed: Any) -> pd.DataFrame | None:
    if isinstance(handed, list) and isinstance(handed[0], str):  # which NumPy would pad
        return None
    values = handed if isinstance(handed, pd.DataFrame) else np.asarray(handed)
    return pd.DataFrame(values).infer_objects() if values.ndim == 2 and values.size else None


def _of_categories(table: pd.DataFrame) -> list[int]:
    return [at for at, dtype in enumerate(table.dtypes) if not pd.api.types.is_numeric_dtype(dtype)]


def _names(column: pd.Series) -> pd.Series:
    """A missing value is a category too. One gap makes floats of whole numbers, so 1.0 is 1."""
    names = column.astype(object).where(column.notna(), "").map(str)
    return names.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)


def _finite(rows: Any) -> sparse.csr_array:
    rows = sparse.csr_array(rows, dtype=float, copy=True)
    np.nan_to_num(rows.data, copy=False, posinf=0, neginf=0)
    return rows


@lru_cache(2)
def _projection(columns: int) -> sparse.csr_array:
    """Each column is added to a few places with random signs. `RandomState` never changes."""
    random, count = np.random.RandomState(0), columns * _PLACES
    places = np.arange(count) // _PLACES, random.randint(WIDEST_SPARSE, size=count)
    signs = random.choice([-1.0, 1.0], count) / _PLACES**0.5
    return sparse.csr_array((signs, places), shape=(columns, WIDEST_SPARSE))
