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
    own_classes: list[str] | None = None
    """Those that its labels count through, if it names any. A folder may lack some."""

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
        if labels.ndim == 2 and labels.shape[1] == self.logits and np.isin(labels, (0, 1)).all():
            labels = labels.argmax(axis=1)
        if labels.size != len(data.inputs):
            raise BadInput(
                f"{title} has {len(data.inputs):,} inputs, and labels of shape {labels.shape}."
            )
        if labels.dtype.kind == "f" and (labels == labels.round()).all():
            labels = labels.astype(np.int64)
        own = self.own_classes or self.class_names
        labels = checked_labels(labels.ravel(), len(own), title)
        return replace(data, labels=renumbered(labels, own, self.class_names, title))
