"""What a benchmark asks of data, be it a user's files, a data set plugin or Python objects."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.inputs.subset import Subset
from uqbench.interface.dataset import Data
from uqbench.messages.errors import BadInput


@dataclass(frozen=True)
class Reading:
    """How to read a user's files."""

    path: Path
    labelled: bool
    """Data that is not has the one split "test"."""
    group: str | None = None
    """A column, or a regular expression for file names."""
    label: str | None = None
    """The column or array of classes, if its name does not tell."""
    text: str | None = None
    """The column of texts, if the table does not tell."""
    ignore: Sequence[str] = ()
    """Columns that are no inputs."""
    classes: Sequence[str] = ()
    """Labels that are classes, however much they look like a gap or a slip."""
    skip_bad: bool = False
    partly: bool = False
    """Whether it is training data whose labelling has only begun, with any number of labels."""
    only: Sequence[str] = ()
    """The names of a folder's files to read, in place of them all."""
    columns: Sequence[str] | None = None
    """Picks and orders the features of a table by name."""
    logits: bool = True
    """Turn it off to read an npz's images or features as data, even if it has logits."""
    root: Path | None = None
    """What the paths in a text file start from. By default, the file's folder."""
    width: int | None = None
    """The number of features that a model takes, where they have no names."""
    expected: Any = None
    """The kind of input that the model takes, once that is settled."""
    frame: Any = None
    """A DataFrame to read in place of the file, for which `path` is then only a name."""


class Reader(ABC):
    kind: Any
    """The subclass of `InputKind` that it holds."""
    name: str
    splits: tuple[str, ...]
    class_names: list[str]
    notes: list[str]
    columns: list[str] | None = None
    """The names of its features, if it has any."""
    width: int | None = None
    """Their number, if they have no names."""
    text_column: str | None = "text"
    """The name of its texts, if it has any. None if they are files."""
    credit = ""
    is_users_own = True
    """Not so a registered data set, which is known by its name and read only when it is needed."""
    is_published = False
    """Whether its splits are a known benchmark's, which stay so, for figures to compare."""
    divisible = True
    """Whether it may be all the data there is, from which uqbench then makes the splits."""

    @abstractmethod
    def native_shape(self) -> tuple[int, ...]:
        """The typical (height, width, channels) of its images, (features,), or () for texts."""

    @abstractmethod
    def load(self, split: str, kind: Any) -> Data:
        """One split, stored as this instance of its kind has it."""

    @property
    def contents(self) -> str:
        """What it holds, in words that are equal wherever one classifier can take both."""
        shape = self.native_shape()
        return f"{shape[0]} {self.kind.noun}" if len(shape) == 1 else self.kind.noun

    def require_like(self, other: "Reader") -> None:
        if self.contents != other.contents:
            raise BadInput(
                f"{self.name} holds {self.contents}, but {other.name} holds {other.contents}."
            )

    def split_for(self, role: str) -> str:
        return role if role in self.splits else self.splits[-1]

    def how_to_reorder(self, classes: list[str]) -> str:
        """What to do if the logits stand for the classes in this order."""
        return f"pass it as `classes`:\n  --classes {shlex.quote(','.join(classes))}"

    def changes(self) -> list[str]:
        """A sentence for each file that was deleted or edited after it was read."""
        return []

    def points(self, subset: Subset) -> np.ndarray | None:
        """(inputs, 2) if its inputs are points in a plane."""
        planar = subset.data.inputs.shape[1:] == (2,) and subset.data.texts is None
        return subset.data.inputs[subset.rows] if planar else None

    def at_points(self, points: np.ndarray) -> Data:
        return Data(points)
