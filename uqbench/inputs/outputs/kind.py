"""A classifier's outputs as a kind of input: each is a row of features, followed by its logits."""

from typing import Any, Self

import numpy as np

from uqbench.inputs.archives import Archive
from uqbench.inputs.kind import InputKind, NetworkInputs
from uqbench.inputs.neighbours import NO_PAIRS
from uqbench.inputs.outputs.checking import OutputsLayout
from uqbench.inputs.outputs.readers import open_outputs
from uqbench.inputs.reader import Reader, Reading
from uqbench.inputs.rows.likeness import StackedRows, has_few_possible_rows, near_rows
from uqbench.inputs.subset import Subset
from uqbench.inputs.text.kind import shortened
from uqbench.inputs.text.likeness import near_texts

_COMPARED = 3000  # characters of a text


class ClassifierOutputs(InputKind):
    noun = "outputs"

    layout: OutputsLayout

    @classmethod
    def reader(cls, reading: Reading, content: Any) -> Reader | None:
        wanted = reading.logits and isinstance(content, Archive)
        return open_outputs(cls, reading, content) if wanted else None

    @classmethod
    def chosen(cls, spec: Any, network: NetworkInputs, train: Any) -> Self:
        return cls(layout=train.layout)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.layout.width,)

    def near_pairs(self, subsets: list[Subset], classes: np.ndarray) -> np.ndarray:
        if texts := _texts(subsets):
            return near_texts([text[:_COMPARED] for text in texts], classes)
        dense = self.layout.width and not self.layout.sparse
        return near_rows(self._features(subsets), classes) if dense else NO_PAIRS

    def repeat_by_chance(self, subsets: list[Subset], copies: np.ndarray) -> bool:
        if _texts(subsets):
            return False
        return not self.layout.width or has_few_possible_rows(self._features(subsets), copies)

    def preview(self, subset: Subset, index: int) -> str | None:
        texts = subset.data.texts
        return None if texts is None else shortened(texts[subset.rows[index]])

    def _features(self, subsets: list[Subset]) -> StackedRows:
        """Logits would not do: a classifier gives the same ones for inputs that differ."""
        return StackedRows.of(subsets, slice(self.layout.width))


def _texts(subsets: list[Subset]) -> list[str]:
    """Those that the outputs were made from, if all sets have them."""
    parts = [x.data.texts[x.rows] for x in subsets if x.data.texts is not None]
    return np.concatenate(parts).tolist() if len(parts) == len(subsets) else []
