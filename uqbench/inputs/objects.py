"""A set that a Python caller has in memory, whose labels are the positions of logits."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from uqbench.inputs.labels import checked_labels, renumbered
from uqbench.inputs.reader import Reader
from uqbench.interface.dataset import Data
from uqbench.messages.errors import BadInput


class ObjectReader(Reader):
    """It has one split. Whoever opens it sets that, its name and any classes."""

    divisible = False
    own_classes: list[list[str]] | None = None
    """Those that its labels count through, if any are named. A folder may lack some, so data sets
    that were joined have a list each."""
    part_of: np.ndarray | None = None
    """For each input, which of those lists is its own, if there are several."""

    def __init__(self, kind: type, title: str, logits: int, notes: list[str]) -> None:
        self.kind, self.title, self.logits, self.notes = kind, title, logits, notes
        self.name, self.splits, self.class_names = title, ("test",), []

    @abstractmethod
    def read(self) -> tuple[Data, np.ndarray | None]:
        """The inputs, and the labels as they were given."""

    def how_to_reorder(self, classes: list[str]) -> str:
        if self.own_classes:
            return f"pass classes={classes}"
        labels = [self.class_names.index(name) for name in classes]
        return f"number the labels as its logits are. Those stand for the labels {labels}"

    def load(self, split: str, kind: Any) -> Data:
        return self._data

    @cached_property
    def _data(self) -> Data:
        (data, labels), title = self.read(), self.title
        if not self.class_names:
            return data
        if labels is None or not labels.size:
            raise BadInput(
                f"{title} needs labels: for each input, the position of its class's logit."
            )
        parts = self.own_classes or [self.class_names]
        if labels.ndim == 2 and 1 < labels.shape[1] in (self.logits, len(parts[0])):
            labels = _from_one_hot(labels, title)
        if labels.size != len(data.inputs):
            raise BadInput(
                f"{title} has {len(data.inputs):,} inputs, and labels of shape {labels.shape}."
            )
        if labels.dtype.kind == "f" and (labels == labels.round()).all():
            labels = labels.astype(np.int64)
        part_of = np.zeros(labels.size, int) if self.part_of is None else self.part_of
        numbered = np.empty(labels.size, np.int64)
        for part in np.unique(part_of):
            own = checked_labels(labels.ravel()[part_of == part], len(parts[part]), title)
            numbered[part_of == part] = renumbered(own, parts[part], self.class_names, title)
        return replace(data, labels=numbered)


def _from_one_hot(labels: np.ndarray, title: str) -> np.ndarray:
    one_hot = ((labels == 1).sum(axis=1) == 1) & ((labels != 0).sum(axis=1) == 1)
    if not one_hot.all():
        row = labels[at := int(one_hot.argmin())]
        ones = (
            f"{int(row.sum())} ones" if np.isin(row, (0, 1)).all() else "values other than 0 and 1"
        )
        raise BadInput(
            f"The label of input {at} of {title} has {ones}, and uqbench takes one class for each "
            "input. Give each label as the position of a logit, or as a row with a single 1."
        )
    return labels.argmax(axis=1)
