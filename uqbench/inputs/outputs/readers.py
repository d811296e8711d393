"""A classifier's outputs in an npz archive, or as `Outputs` from Python."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from uqbench.inputs.archives import Archive
from uqbench.inputs.objects import ObjectReader
from uqbench.inputs.outputs.checking import OutputsLayout, checked_outputs, require_head
from uqbench.inputs.reader import Reader, Reading
from uqbench.inputs.rows.arrays import RowArrays
from uqbench.inputs.subset import Subset
from uqbench.interface.dataset import Data
from uqbench.interface.model import Outputs
from uqbench.messages.errors import BadInput

_FEATURES = ("features", "feature", "feats", "embeddings")
_LOGITS = ("logits", "logit", "probabilities", "probs")


class OutputsReader(Reader):
    layout: OutputsLayout

    @property
    def contents(self) -> str:
        return f"{self.layout.width} features and {self.layout.classes} logits"

    def require_like(self, other: Reader) -> None:
        super().require_like(other)
        assert isinstance(other, OutputsReader)
        self.layout.require_like(self.called, other.layout, other.called)

    @property
    def called(self) -> str:
        return getattr(self, "title", self.name)

    def points(self, subset: Subset) -> None:
        return None


class OutputArrays(OutputsReader, RowArrays):
    def require_like(self, other: Reader) -> None:
        super().require_like(other)
        assert isinstance(other, OutputsReader)
        if other is not self and (head := other.layout.head):
            for inputs in self.arrays.values():
                require_head(head, inputs, self.name, other.name)


def open_outputs(kind: type, reading: Reading, archive: Archive) -> OutputArrays | None:
    head = [archive.key("", [name]) for name in ("head_weight", "head_bias")]
    if not (head[0] or archive.splits_with(_LOGITS, required=False)):
        return None
    path, arrays, layouts, notes, names = archive.path, {}, [], [], []
    for split in archive.splits_with((*_LOGITS, *_FEATURES)):
        keys = archive.key(split, _FEATURES), archive.key(split, _LOGITS), *head
        features, logits, weight, bias = map(archive.get, keys)
        name = f"{path.name} ({split})" if split else path.name
        arrays[split], own, said = checked_outputs(
            features, logits, weight, bias, name, finite=False
        )
        layouts.append(own)
        names.append(name)
        notes += said
        if (own.width, own.classes) != (layouts[0].width, layouts[0].classes):
            raise BadInput(
                f"The splits of {path} differ: one has {layouts[0].width} features and "
                f"{layouts[0].classes} logits, but {split} has {own.width} and {own.classes}."
            )
        own.require_like(name, layouts[0], names[0])
    reader = OutputArrays(kind, reading, archive, arrays, notes, layouts[0].classes)
    reader.layout = layouts[0]
    return reader


class OutputObjects(OutputsReader, ObjectReader):
    def __init__(self, kind: type, given: Outputs, head: Any, title: str) -> None:
        self._inputs, self.layout, notes = laid_out(given, head, title, borrow=True)
        super().__init__(kind, title, self.layout.classes, notes)
        self._labels = as_array(given.labels)

    def native_shape(self) -> tuple[int, ...]:
        return self._inputs.shape[1:]

    def read(self) -> tuple[Data, np.ndarray | None]:
        return Data(self._inputs), self._labels


def as_array(values: Any) -> np.ndarray | None:
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        return (values.float() if values.is_floating_point() else values).numpy()
    return None if values is None else np.asarray(values)


def laid_out(
    given: Outputs, head: Any, name: str, **options: bool
) -> tuple[np.ndarray, OutputsLayout, list[str]]:
    """`head` is a layer, a pair of its weight and bias, or None."""
    if isinstance(head, nn.Module):
        head = getattr(head, "weight", None), getattr(head, "bias", None)
    if head is not None and (
        not isinstance(head, tuple | list) or len(head) != 2 or head[0] is None
    ):
        raise BadInput("With Outputs, `head` must be an nn.Linear or a pair (weight, bias).")
    features, logits, weight, bias = map(
        as_array, (given.features, given.logits, *(head or (None, None)))
    )
    return checked_outputs(features, logits, weight, bias, name, **options)
