"""Rows as a kind of input."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from pydantic import SerializerFunctionWrapHandler, model_serializer
from torch import Tensor

from uqbench.inputs import tables
from uqbench.inputs.archives import Archive, numeric
from uqbench.inputs.kind import EMPTY, InputKind, NetworkInputs
from uqbench.inputs.reader import Reader, Reading
from uqbench.inputs.rows.arrays import NOT_FINITE, RowArrays, as_float32, require_no_categories
from uqbench.inputs.rows.encoding import MOST_NAMED, Encoding
from uqbench.inputs.rows.likeness import StackedRows, has_few_possible_rows, near_rows
from uqbench.inputs.rows.sheets import FeatureTable
from uqbench.inputs.rows.values import values_of
from uqbench.inputs.sheets import CsvFile
from uqbench.inputs.subset import Subset
from uqbench.interface.dataset import Data
from uqbench.messages.errors import BadInput


class _Parsed(NamedTuple):
    """A row as it is stored, or why it cannot be read."""

    row: np.ndarray | str


class Rows(InputKind):
    noun = "features"
    default_backbone = "mlp"

    geometry: None = None
    encoding: Encoding | None = None
    """Without one, as for arrays and in formats 1 and 2, every value is a finite number."""

    @model_serializer(mode="wrap")
    def _briefly(self, whole: SerializerFunctionWrapHandler) -> dict[str, Any]:
        brief = self.encoding and self.encoding.brief()
        stored = {key: value for key, value in whole(self).items() if key != "encoding"}
        return stored | ({"encoding": brief} if brief else {})

    @classmethod
    def reader(cls, reading: Reading, content: Any) -> Reader | None:
        if isinstance(content, Archive):
            arrays = {split: as_float32(each) for split, each in content.inputs.items()}
            return RowArrays(cls, reading, content, arrays)
        return FeatureTable(cls, reading, content) if isinstance(content, CsvFile) else None

    @classmethod
    def holds(cls, inputs: np.ndarray) -> bool:
        return inputs.ndim == 2

    def conformed(self, data: Data) -> Data:
        require_no_categories(self, "A registered data set")
        return data

    @classmethod
    def chosen(cls, spec: Any, network: NetworkInputs, train: Reader) -> Self:
        encoding = train.encoding if isinstance(train, FeatureTable) else None
        if not (encoding and spec.checkpoint):
            return cls(encoding=encoding)
        if names := [encoding.columns[at].name for at in encoding.categorical]:
            raise BadInput(
                f"{train.name} has categories in {tables.some(names)}, and uqbench cannot know how "
                "a checkpoint takes them. Give them as its numbers, or name them with --ignore."
            )
        return cls()

    def learnt(self, spec: Any, network: NetworkInputs, train: Subset | None) -> Self:
        assert train is not None
        inputs = train.data.inputs
        encoding = self.encoding and self.encoding.learnt(inputs[train.rows])
        width = encoding.width if encoding else inputs.shape[1]

        def measure() -> tuple[np.ndarray, ...]:
            values = inputs[train.rows]
            values = (values[:, encoding.numeric] if encoding else values).astype(np.float64, "C")
            unscaled = (0, width - values.shape[1])
            if (gaps := np.isnan(values)).any():
                values[:, gaps.all(axis=0)] = 0
                centre, spread = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
            else:
                centre, spread = values.mean(axis=0), values.std(axis=0)
            return np.pad(centre, unscaled), np.pad(spread, unscaled, constant_values=1)

        # The angles between embeddings carry meaning.
        usual = ([0.0], [1.0]) if network.name == "identity" else None
        return self.model_copy(update={"encoding": encoding}).scaled(spec, usual, measure, width)

    def notes(self, sets: Mapping[str, Subset]) -> list[str]:
        if self.encoding is None:
            return []
        notes = [*self.encoding.described()]
        for name, subset in sets.items():
            found = [*self.encoding.unseen(subset.data.inputs[subset.rows])]
            if listed := ", ".join(f"{count:,} in {x!r}" for x, count in found[:MOST_NAMED]):
                notes.append(
                    f"Rows of {name} with a category or gap that training lacks: {listed}."
                )
        return notes

    def normaliser(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        standardised = super().normaliser(device)
        if self.encoding is None:
            return standardised
        features = self.encoding.encoder(device)
        return lambda stored: standardised(features(stored))

    def near_pairs(self, subsets: list[Subset], classes: np.ndarray) -> np.ndarray:
        return near_rows(self._stacked(subsets), classes)

    def repeat_by_chance(self, subsets: list[Subset], copies: np.ndarray) -> bool:
        return has_few_possible_rows(self._stacked(subsets), copies)

    def _stacked(self, subsets: list[Subset]) -> StackedRows:
        """Rows are compared before there is a training split, in an encoding of their own."""
        rows = StackedRows.of(subsets)
        if self.encoding is None:
            return rows
        stored = np.vstack([array[own] for array, own in rows.parts])
        return rows._replace(features=self.encoding.learnt(stored).features())

    @property
    def dead(self) -> str:  # type: ignore[override]
        sentence = "Rows that lack most of their values are rejected whatever their uncertainty."
        return sentence * bool(self._blank)

    @property
    def _blank(self) -> list[float]:
        """What a new gap makes of each feature, or NaN. Empty if those cannot be most of a row."""
        if not (encoding := self.encoding):
            return []
        numeric = [encoding.columns[at] for at in encoding.numeric]
        fills = np.array([x.fill if x.expected else np.nan for x in numeric], "f4")
        mean, deviation = (np.array(x[: len(fills)], "f4") for x in (self.mean, self.deviation))
        enough = 2 * sum(column.expected for column in numeric) > len(encoding.columns)
        return ((fills - mean) / deviation).tolist() if enough else []

    def faults(self, inputs: Tensor, limits: Any) -> list[tuple[str, Tensor]]:
        """Filled with the training means, such a row would look more typical than any other."""
        if not (self.encoding and (blank := self._blank)):
            return []
        lacking = inputs[:, : len(blank)] == torch.tensor(blank, device=inputs.device)
        return [(EMPTY, 2 * lacking.sum(dim=1) > len(self.encoding.columns))]

    @property
    def reading(self) -> dict[str, Any]:
        return {"width": len(self.encoding.columns)} if self.encoding else super().reading

    def examples(self, count: int) -> np.ndarray:
        spreads = np.geomspace(0.3, 3, count)[:, None] * self.deviation
        values = np.random.default_rng(0).normal(self.mean, spreads).astype(np.float32)
        encoding = self.encoding
        return encoding.varied(values[:, : len(encoding.numeric)]) if encoding else values

    def items_of(self, batch: Any, columns: list[str] | None) -> Iterable[Any]:
        if not isinstance(batch, pd.DataFrame):
            return batch[None] if batch.ndim < 2 else batch
        if self.encoding:
            return self._parsed(batch, self.encoding) if len(batch) else []
        if columns is not None:
            batch = batch.rename(columns=lambda name: tables.column_name(str(name)))
            if missing := [name for name in columns if name not in batch]:
                raise BadInput(f"The DataFrame has no column {tables.some(missing)}.")
            batch = batch[columns]
        batch = batch.astype(object).replace(
            {r"(?i)^\s*true\s*$": "1", r"(?i)^\s*false\s*$": "0"}, regex=True
        )
        return batch.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)

    def _parsed(self, frame: pd.DataFrame, encoding: Encoding) -> list[_Parsed]:
        names = [column.name for column in encoding.columns]
        table = tables.from_frame(frame, "The DataFrame", names)
        stored, failures = values_of(table, names, encoding)
        return [_Parsed(failures.get(at, row)) for at, row in enumerate(stored)]

    def from_memory(self, item: Any) -> np.ndarray | str:
        if isinstance(item, _Parsed):
            return item.row
        if hasattr(item, "read"):
            raise BadInput(
                "This detector takes features, and bytes or an open file are read as an image. "
                "Pass an array, a DataFrame or the path of a table."
            )
        if (encoding := self.encoding) and isinstance(item, Mapping):
            return self._parsed(pd.DataFrame([item], dtype=object), encoding)[0].row
        count = self.reading["width"]
        if (array := np.asarray(item)).shape != (count,):
            raise BadInput(
                f"The detector takes {count} features per input, "
                f"not an array of shape {array.shape}."
            )
        if encoding and (encoding.categorical or array.dtype == object):
            return self.from_memory(
                dict(zip((x.name for x in encoding.columns), item, strict=True))
            )
        row = as_float32(numeric(array[None], "The input"))[0].copy()  # its buffer may be reused
        return row if (~np.isinf(row) if encoding else np.isfinite(row)).all() else NOT_FINITE
