"""How a table's categories and missing values become features.

Rows are stored with one float for each column: the number, NaN for a missing one, or a hash of the
category. That does not depend on the splits, so rows are read and compared before any is learnt.
"""

import hashlib
import math
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, FiniteFloat
from torch import Tensor

from uqbench.inputs.labels import class_key
from uqbench.inputs.tables import some

MISSING = (
    "", "na", "n/a", "nan", "null", "none", "missing", "unknown", "?", "-", "--", ".", "<na>",
    "\\n", "#n/a", "#div/0!", "#value!", "#ref!",
)  # fmt: skip
MOST_NAMED = 50
MOST_CATEGORIES = 256
FEW_CATEGORIES = 20
"""In a column with more, those that occur once have no feature of their own."""
NOVEL = 3
"""The feature of a category that training never saw, in lengths of a typical standardised row."""


def category_of(cell: str) -> str:
    """`1.0` is `1`, and `MALE` is `male`. Letter case is all that tells `Aa` from `AA`."""
    key = class_key(unicodedata.normalize("NFKC", cell))
    lower = key.lower()
    return "" if lower in MISSING else lower if len(key) > 2 or lower == "no" else key


def code_of(category: str) -> float:
    """One of 2³⁰ values that float32 holds exactly."""
    bits = int.from_bytes(hashlib.sha256(category.encode()).digest()[:4])
    return math.ldexp(2**23 + bits % 2**23, bits // 2**23 % 128 - 87)


class EncodedColumn(BaseModel):
    """Of numbers, unless it has categories."""

    model_config = ConfigDict(frozen=True)

    name: str
    categories: tuple[str, ...] | None = None
    """Each has a feature. The empty one stands for a missing value."""
    other: FiniteFloat = 1
    """The value of one more feature, for any other category."""
    fill: FiniteFloat = 0
    """Takes the place of a missing number."""
    gaps: bool = False
    """Whether a feature says that the number is missing."""
    expected: bool = False
    """Whether training had neither a gap nor `fill` itself, which therefore tells of a new gap."""

    def learnt(self, stored: np.ndarray, novel: float) -> Self:
        if self.categories is None:
            known = stored[~np.isnan(stored)].astype(float)
            # Rounded to what the network computes in, so that every machine gets one cache key.
            fill = float(np.float32(known.mean())) if len(known) else 0.0
            gaps = len(known) < len(stored)
            expected = not (gaps or (known == fill).any())
            return self.model_copy(update={"fill": fill, "gaps": gaps, "expected": expected})
        names = {code_of(name): name for name in self.categories}
        codes, counts = np.unique(stored, return_counts=True)
        least = 1 + (len(codes) > FEW_CATEGORIES)
        found = zip(counts.tolist(), codes.tolist(), strict=True)
        common = sorted((-n, names[code]) for n, code in found if n >= least and code in names)
        common = common[:MOST_CATEGORIES]
        # The more often training has other categories, the less surprising is a new one.
        others = 1 + sum(negative for negative, _ in common) / len(stored)
        other = round(max(others, novel**-2) ** -0.5, 2)
        return self.model_copy(update={"categories": tuple(x for _, x in common), "other": other})


class Encoding(BaseModel):
    """The features are the numbers, their gaps, the categories, and each column's other ones."""

    model_config = ConfigDict(frozen=True)

    columns: tuple[EncodedColumn, ...]
    missing: tuple[str, ...] = MISSING
    """The cells, in lower case, that say that there is no value."""

    @property
    def numeric(self) -> list[int]:
        return [at for at, column in enumerate(self.columns) if column.categories is None]

    @property
    def categorical(self) -> list[int]:
        return [at for at, column in enumerate(self.columns) if column.categories is not None]

    @property
    def width(self) -> int:
        return sum(1 + column.gaps + len(column.categories or ()) for column in self.columns)

    @property
    def novel(self) -> float:
        return round(NOVEL * len(self.columns) ** 0.5, 2)

    def learnt(self, stored: np.ndarray) -> Self:
        pairs = zip(self.columns, stored.T, strict=True)
        columns = (column.learnt(values, self.novel) for column, values in pairs)
        return self.model_copy(update={"columns": tuple(columns)})

    def brief(self) -> dict[str, Any]:
        """As it is stored, with only what applies to each column."""
        numbers, categories = {"name", "fill", "gaps", "expected"}, {"name", "categories", "other"}
        columns = [
            x.model_dump(mode="json", include=numbers if x.categories is None else categories)
            for x in self.columns
        ]
        return {"columns": columns, "missing": list(self.missing)}

    def described(self) -> Iterator[str]:
        numeric = [self.columns[at] for at in self.numeric]
        if complete := [column.name for column in numeric if not column.gaps]:
            yield f"Took {some(complete, 12)} as numbers."
        if with_gaps := [column.name for column in numeric if column.gaps]:
            yield (
                f"Took {some(with_gaps, MOST_NAMED)} as numbers with gaps. A missing one counts as "
                "the training mean, and a feature marks it."
            )
        for column in (self.columns[at] for at in self.categorical):
            named = [name for name in column.categories or () if name]
            missing = ", and missing" * ("" in (column.categories or ()))
            rare = " Rarer ones share a feature." * (column.other < self.novel)
            yield f"Took {column.name!r} as categories: {some(named, 5)}{missing}.{rare}"

    def unseen(self, stored: np.ndarray) -> Iterator[tuple[str, int]]:
        """The columns in which rows have what training had not. With how many do."""
        for column, values in zip(self.columns, stored.T, strict=True):
            if column.categories is None:
                count = 0 if column.gaps else np.isnan(values).sum()
            else:
                count = (~np.isin(values, [*map(code_of, column.categories)])).sum()
            if count and (column.categories is None or column.other == self.novel):
                yield column.name, int(count)

    def encoder(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        """From stored rows to their features."""

        def tensor(values: Iterable[float], dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.tensor([*values], dtype=dtype, device=device)

        columns, numeric, categorical = self.columns, self.numeric, self.categorical
        fills = tensor(columns[at].fill for at in numeric)
        if self.width == len(numeric):
            return lambda stored: torch.where(stored.isnan(), fills, stored)
        known = [
            (at, place, name)
            for place, at in enumerate(categorical)
            for name in columns[at].categories or ()
        ]
        with_gaps = tensor((at for at in numeric if columns[at].gaps), torch.int64)
        of_numbers = tensor(numeric, torch.int64)
        sources = tensor((at for at, _, _ in known), torch.int64)
        places = tensor((place for _, place, _ in known), torch.int64)
        codes = tensor(code_of(name) for _, _, name in known)
        others = tensor(columns[at].other for at in categorical)

        def features(stored: Tensor) -> Tensor:
            numbers, hot = stored[:, of_numbers], (stored[:, sources] == codes).float()
            seen = hot.new_zeros(len(stored), len(others)).index_add_(1, places, hot)
            filled = torch.where(numbers.isnan(), fills, numbers)
            return torch.cat([filled, stored[:, with_gaps].isnan(), hot, (seen == 0) * others], 1)

        return features

    def features(self) -> Callable[[np.ndarray], np.ndarray]:
        """The same for arrays."""
        encoder = self.encoder(torch.device("cpu"))
        return lambda stored: encoder(torch.tensor(stored)).numpy()

    def varied(self, numbers: np.ndarray) -> np.ndarray:
        """Stored rows with these numbers, and with gaps and categories of all sorts."""
        random = np.random.default_rng(0)
        stored = np.empty((len(numbers), len(self.columns)), np.float32)
        stored[:, self.numeric] = numbers
        for values, column in zip(stored.T, self.columns, strict=True):
            if column.categories is not None:
                values[:] = random.choice([0, *map(code_of, column.categories)], len(values))
            elif column.gaps:
                values[random.random(len(values)) < 0.2] = np.nan
        return stored
