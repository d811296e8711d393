"""Rows as a kind of input."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd

from uqbench.inputs import tables
from uqbench.inputs.archives import Archive, numeric
from uqbench.inputs.kind import InputKind, NetworkInputs
from uqbench.inputs.reader import Reader, Reading
from uqbench.inputs.rows.arrays import NOT_FINITE, RowArrays, as_float32
from uqbench.inputs.rows.likeness import StackedRows, has_few_possible_rows, near_rows
from uqbench.inputs.rows.sheets import FeatureTable
from uqbench.inputs.sheets import CsvFile
from uqbench.inputs.subset import Subset
from uqbench.messages.errors import BadInput


class Rows(InputKind):
    noun = "features"
    default_backbone = "mlp"

    geometry: None = None

    @classmethod
    def reader(cls, reading: Reading, content: Any) -> Reader | None:
        if isinstance(content, Archive):
            arrays = {split: as_float32(each) for split, each in content.inputs.items()}
            return RowArrays(cls, reading, content, arrays)
        return FeatureTable(cls, reading, content) if isinstance(content, CsvFile) else None

    @classmethod
    def holds(cls, inputs: np.ndarray) -> bool:
        return inputs.ndim == 2

    def learnt(self, spec: Any, network: NetworkInputs, train: Subset | None) -> Self:
        assert train is not None

        def measure() -> tuple[np.ndarray, np.ndarray]:
            values = train.data.inputs[train.rows].astype(np.float64)
            return values.mean(axis=0), values.std(axis=0)

        # The angles between embeddings carry meaning.
        usual = ([0.0], [1.0]) if network.name == "identity" else None
        return self.scaled(spec, usual, measure, train.data.inputs.shape[1])

    def near_pairs(self, subsets: list[Subset], classes: np.ndarray) -> np.ndarray:
        return near_rows(StackedRows.of(subsets), classes)

    def repeat_by_chance(self, subsets: list[Subset], copies: np.ndarray) -> bool:
        return has_few_possible_rows(StackedRows.of(subsets), copies)

    def examples(self, count: int) -> np.ndarray:
        spreads = np.geomspace(0.3, 3, count)[:, None] * self.deviation
        return np.random.default_rng(0).normal(self.mean, spreads).astype(np.float32)

    def items_of(self, batch: Any, columns: list[str] | None) -> Iterable[Any]:
        if not isinstance(batch, pd.DataFrame):
            return batch[None] if batch.ndim < 2 else batch
        if columns is not None:
            batch = batch.rename(columns=lambda name: tables.column_name(str(name)))
            if missing := [name for name in columns if name not in batch]:
                raise BadInput(f"The DataFrame has no column {tables.some(missing)}.")
            batch = batch[columns]
        batch = batch.astype(object).replace(
            {r"(?i)^\s*true\s*$": "1", r"(?i)^\s*false\s*$": "0"}, regex=True
        )
        return batch.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)

    def from_memory(self, item: Any) -> np.ndarray | str:
        if hasattr(item, "read"):
            raise BadInput(
                "This detector takes features, and bytes or an open file are read as an image. "
                "Pass an array, a DataFrame or the path of a CSV."
            )
        if (array := np.asarray(item)).shape != self.shape:
            raise BadInput(
                f"The detector takes {self.shape[0]} features per input, "
                f"not an array of shape {array.shape}."
            )
        row = as_float32(numeric(array[None], "The input"))[0].copy()  # its buffer may be reused
        return row if np.isfinite(row).all() else NOT_FINITE
