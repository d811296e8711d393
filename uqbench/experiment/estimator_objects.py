"""A caller's sets, read through the caller's scikit-learn estimator."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd

from uqbench.experiment.objects import Objects
from uqbench.experiment.schema import ID_SPLITS, Benchmark
from uqbench.experiment.table_objects import apart, labels_for
from uqbench.inputs.labels import renumbered
from uqbench.inputs.objects import ObjectReader
from uqbench.inputs.outputs.kind import ClassifierOutputs
from uqbench.inputs.outputs.readers import OutputsReader
from uqbench.inputs.sheets import LABEL_COLUMNS
from uqbench.inputs.text.kind import are_texts
from uqbench.interface.dataset import Data
from uqbench.messages.errors import BadInput, unknown
from uqbench.networks.given_estimators import GivenEstimator, count_of


class EstimatorReader(OutputsReader, ObjectReader):
    labels: np.ndarray | None = None
    groups: list[str] | None = None

    def __init__(self, estimator: GivenEstimator, inputs: Any, title: str) -> None:
        self.estimator, self._inputs, self.layout = estimator, inputs, estimator.layout
        super().__init__(ClassifierOutputs, title, self.layout.classes, [])

    def native_shape(self) -> tuple[int, ...]:
        return (self.layout.width + self.layout.classes,)

    def how_to_reorder(self, classes: list[str]) -> str:
        return f"give the labels that it was fitted with. Its own stand for {classes}"

    def read(self) -> tuple[Data, np.ndarray | None]:
        rows = np.vstack([*self.estimator.outputs(self._inputs, self.title)])
        if not are_texts(self._inputs):
            return Data(rows, groups=self.groups), self.labels
        # Texts that differ have the same features if no word of theirs is known.
        texts = np.array([*map(str, self._inputs)], object)
        joined = b"".join(sha256(x.encode("utf-8", "replace")).digest() for x in texts)
        hashes = np.frombuffer(joined, np.uint8).reshape(len(texts), -1)
        return Data(rows, groups=self.groups, hashes=hashes, texts=texts), self.labels


@dataclass
class EstimatorObjects(Objects):
    estimator: GivenEstimator
    spec: Benchmark

    def open(self, key: str, name: str, **how: Any) -> EstimatorReader:
        (given, labels), (split, title) = apart(self.given[key, name]), self.role(key, name)
        groups = None
        if isinstance(given, pd.DataFrame):
            self._choose_columns(table := given, title, first=key == "train")
            if how["labelled"] and labels is None and (label := self._label(table, title)):
                labels = table[label]
            if how.get("group") in table:
                groups = [*map(str, table[how["group"]])]
        if how.get("group") and how["labelled"] and groups is None:
            raise BadInput(f"`group` names a column, and {title} has no column {how['group']!r}.")
        inputs = self.estimator.inputs(given, title)
        if key == "train":
            self.estimator.examine(inputs, title, training=split == "train")
        reader = EstimatorReader(self.estimator, inputs, title)
        reader.name, reader.splits = name, (split if split in ID_SPLITS else "test",)
        reader.groups = groups
        if how["labelled"]:
            reader.class_names = self._class_names()
            reader.labels = self._positions(labels, count_of(inputs), title)
        return reader

    def _label(self, table: pd.DataFrame, title: str) -> Any:
        if self.spec.label and self.spec.label not in table:
            raise unknown(f"column of {title}:", self.spec.label, map(str, table.columns))
        inputs = self.estimator.use.columns or self.estimator.named_columns or ()
        found = [x for x in table if str(x).lower() in LABEL_COLUMNS and x not in inputs]
        return self.spec.label or (found[0] if len(found) == 1 else None)

    def _choose_columns(self, table: pd.DataFrame, title: str, first: bool) -> None:
        """Those of the first DataFrame are picked by name from any other."""
        spec, use = self.spec, self.estimator.use
        for name in [*spec.ignore, spec.text] if first else ():
            if name and name not in table:
                raise unknown(f"column of {title}:", name, map(str, table.columns))
        if use.columns is None and use.text is None:
            label = spec.label or self._label(table, title)
            others = [label, spec.group, *spec.ignore]
            inputs = table.drop(columns=others, errors="ignore")
            self.estimator.use = self.estimator.columns_among(inputs, spec.text)

    def _class_names(self) -> list[str]:
        own, given = self.estimator.classes, self.spec.classes
        if given is None or given == own:
            return own
        if not len({*given}) == len(given) == len(own) or {*given} == {*own}:
            raise BadInput(f"`classes` must be {len(own)} new names, in the order of `classes_`.")
        return given

    def _positions(self, labels: Any, count: int, title: str) -> np.ndarray:
        if labels is None:
            raise BadInput(
                f"{title} needs labels. Give it as (X, y), or name their column with `label`."
            )
        codes, names = pd.factorize(labels_for(count, labels, title))
        if codes.min() < 0:
            raise BadInput(f"The label of input {codes.argmin()} of {title} is missing.")
        return renumbered(codes, [*map(str, names)], self.estimator.classes, title)
