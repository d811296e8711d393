"""A caller's DataFrames and strings, which are read as a table in a file is."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uqbench.experiment.objects import Objects
from uqbench.inputs.kinds import open_user_data
from uqbench.inputs.reader import Reader
from uqbench.inputs.text.kind import are_texts
from uqbench.messages.errors import BadInput


def apart(given: Any) -> tuple[Any, Any]:
    """The inputs, and any labels that came with them as a pair."""
    pair = isinstance(given, tuple) and len(given) == 2 and not isinstance(given[0], str)
    return given if pair else (given, None)


def is_table(given: Any) -> bool:
    """Whether it is raw data, for which uqbench has a kind of input."""
    return isinstance(inputs := apart(given)[0], pd.DataFrame) or are_texts(inputs)


def labels_for(count: int, labels: Any, title: str) -> np.ndarray:
    """One for each input, by position, whatever any index says."""
    listed = isinstance(labels, Sequence) and any(isinstance(each, str) for each in labels)
    values = np.ravel(np.asarray(labels, object if listed else None))  # where NaN stays missing
    if len(values) != count:
        raise BadInput(f"{title} has {count:,} inputs, and {len(values):,} labels.")
    return values


@dataclass
class TableObjects(Objects):
    divisible: bool = True
    """Whether uqbench makes the splits that are not given."""

    def open(self, key: str, name: str, **how: Any) -> Reader:
        (table, labels), (split, title) = apart(self.given[key, name]), self.role(key, name)
        if not is_table(table):
            one = " Put a single text in a list, and read a file with pandas."
            raise BadInput(
                f"Like the other sets, {title} must be a DataFrame or a list of strings, and not "
                f"{type(table).__name__}.{one * isinstance(table, str | Path)}"
            )
        if not isinstance(table, pd.DataFrame):
            if how["labelled"] and labels is None:
                raise BadInput(f"{title} needs labels. Give it as (texts, labels).")
            how["text"] = how["text"] or "text"
            table = pd.DataFrame({how["text"]: pd.Series(list(table), dtype=object)})
        if how["labelled"] and labels is not None:
            if (label := how["label"] or "label") in table:
                raise BadInput(f"{title} has labels both in its column {label!r} and beside it.")
            values = pd.Series(labels_for(len(table), labels, title)).infer_objects()
            table, how["label"] = table.assign(**{label: values.array}), label
        # In brackets, so that it is taken for no file or folder that is there.
        reader = open_user_data(Path(f"<{title}>"), frame=table, **how)
        reader.name, reader.divisible = name, self.divisible
        if key == "train" and split != "train":
            reader.take_as(split)
        return reader
