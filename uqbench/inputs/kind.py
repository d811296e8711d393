"""What the engine asks of a kind of input. Everywhere else, inputs are only batches."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from uqbench.inputs import tables
from uqbench.inputs.neighbours import NO_PAIRS
from uqbench.inputs.reader import Reader, Reading
from uqbench.inputs.subset import Subset
from uqbench.interface.dataset import Data
from uqbench.messages.errors import BadInput

EMPTY = "empty"
"""The fault of a text or a row that says next to nothing."""
Statistics = tuple[list[float], list[float]]
"""The mean and the deviation of each channel or feature."""


@dataclass(frozen=True)
class NetworkInputs:
    """What a network asks of its inputs."""

    name: str
    own: dict[str, Any] = field(default_factory=dict)
    """timm's preprocessing for it, where its weights were trained with that."""
    largest_side: int | None = None
    channels: int | None = None
    """Those that its first layer takes, where that is fixed."""
    file: Path | None = None
    """The user's file that defines it, if any."""
    tokeniser: Any = None
    """Its own, if it reads texts."""


class Augmentation(Protocol):
    smallest_crop: float
    crop_padding: int
    flip: bool


def standardised(mean: Tensor, deviation: Tensor, stored: Tensor) -> Tensor:
    return (stored - mean).div_(deviation).float()


class InputKind(BaseModel):
    """A class is a kind. An instance is one benchmark's preprocessing, as runs and detectors store.

    `chosen` makes it before any input is read, and `learnt` completes it from the training split.
    OoD inputs get the ID data's.
    """

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)

    noun: ClassVar[str]
    """What messages call such inputs."""
    default_backbone: ClassVar[str] = ""
    """Empty if they come with their classifier, which uqbench then neither builds nor feeds."""
    keys: ClassVar[tuple[str, ...]] = ()
    """The keys of a benchmark that are an error with any other kind."""
    corruptions: ClassVar[tuple[str, ...]] = ()
    """The names that `corrupted` takes."""
    dead: ClassVar[str] = ""
    """A sentence on the inputs that a detector rejects with no limits to learn."""

    geometry: Any = None
    mean: tuple[float, ...] = ()
    """Per channel, on a scale from 0 to 1, or per feature."""
    deviation: tuple[float, ...] = ()

    # Reading

    @classmethod
    def reader(cls, reading: Reading, content: Any) -> Reader | None:
        """If the content, a `CsvFile`, `Archive`, `Folder` or else a path, is of this kind."""
        return None

    @classmethod
    def holds(cls, inputs: np.ndarray) -> bool:
        """Whether a data set plugin's array is of this kind."""
        return False

    def require_same(self, held: type["InputKind"], where: object) -> None:
        if held.noun != self.noun:
            raise BadInput(f"{where} holds {held.noun}, but the model takes {self.noun}.")

    def conformed(self, data: Data) -> Data:
        """A data set plugin's inputs as this benchmark stores them."""
        return data

    # Preprocessing

    @classmethod
    def chosen(cls, spec: Any, network: NetworkInputs, train: Reader) -> Self:
        """From the benchmark's keys, its network and a look at the training data."""
        return cls()

    def warnings(self, spec: Any, network: NetworkInputs, readers: list[Reader]) -> list[str]:
        """About what it would lose of the user's files, of which the first is the ID data."""
        return []

    def require_fair(self, inside: Reader, outside: Reader) -> None:
        """Refuse an OoD set that the preprocessing alone would tell from the ID data."""

    def learnt(self, spec: Any, network: NetworkInputs, train: Subset | None) -> Self:
        return self

    def with_tokeniser(self, tokeniser: Any) -> Self:
        """A stored one, with the part that is stored in its network."""
        return self

    def scaled(
        self, spec: Any, usual: Statistics | None, measure: Callable[[], Any], count: int
    ) -> Self:
        """With the suite's mean and deviation, or else the usual ones, or else those measured."""
        mean, deviation = usual or (None, None)
        mean, deviation = spec.mean or mean, spec.deviation or deviation
        if mean is None or deviation is None:
            centre, spread = measure()
            spread = np.where(spread <= 1e-7 * np.abs(centre), 1, spread)
            # Rounded to what the network computes in, so that every machine gets one cache key.
            mean = mean or centre.astype("f4").tolist()
            deviation = deviation or spread.astype("f4").tolist()
        scale = {"mean": mean, "deviation": deviation}
        for key, values in scale.items():
            if len(values) not in (1, count):
                raise BadInput(
                    f"`{key}` has {len(values)} values, but the inputs have {count} channels or "
                    "features."
                )
        return self.model_copy(
            update={key: tuple(np.broadcast_to(x, count).tolist()) for key, x in scale.items()}
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one input as the network takes it."""
        return (len(self.mean),)

    def normaliser(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        """From a batch as it is stored to what the network takes."""
        mean, deviation = (torch.tensor(x, device=device) for x in (self.mean, self.deviation))
        return partial(standardised, mean, deviation)

    def lengths(self, stored: np.ndarray) -> np.ndarray | None:
        """Of inputs that differ in length, and so in the work and the memory that they take."""
        return None

    def augmented(self, stored: Tensor, augmentation: Augmentation) -> Tensor:
        return stored

    def corrupted(self, subset: Subset, corruption: str, severity: int) -> Subset:
        raise NotImplementedError

    def __str__(self) -> str:
        return f"mean {list(self.mean)}, deviation {list(self.deviation)}"

    # Inputs that are nearly the same. No two inputs of the subsets are identical.

    def near_pairs(self, subsets: list[Subset], classes: np.ndarray) -> np.ndarray:
        """(2, pairs) positions, which count through the subsets."""
        return NO_PAIRS

    def repeat_by_chance(self, subsets: list[Subset], copies: np.ndarray) -> bool:
        """Whether so few inputs are possible that independent ones could have so many copies."""
        return False

    # For the report

    def notes(self, sets: Mapping[str, Subset]) -> list[str]:
        """What the preprocessing makes of these sets, which come by their names."""
        return []

    def preview(self, subset: Subset, index: int) -> bytes | str | None:
        """A small PNG or a short text for one input, if there is a way to show it."""
        return None

    # Dead inputs, which a detector rejects whatever their uncertainty

    def learn_limits(self, train: Subset) -> dict[str, Any] | None:
        """What tells dead inputs from these."""
        return None

    def limits_from(self, learnt: dict[str, Any] | None) -> Any:
        """That, as `faults` takes it."""
        return None

    def faults(self, inputs: Tensor, limits: Any) -> list[tuple[str, Tensor]]:
        """Each fault, and which of these preprocessed inputs have it. ONNX must hold the code."""
        return []

    def are_empty(self, subset: Subset) -> np.ndarray:
        """Which inputs nothing should be learnt from, since a detector rejects them all."""
        return np.zeros(len(subset), bool)

    def dead_examples(self) -> dict[str, list[np.ndarray]]:
        """By kind of failure, stored inputs to try a detector on."""
        return {}

    # What a detector is asked about

    def examples(self, count: int) -> np.ndarray:
        """Stored inputs of all sorts, for whoever has none of the data."""
        raise NotImplementedError

    @property
    def reading(self) -> dict[str, Any]:
        """The fields of `Reading` by which to find such inputs in a file."""
        return {} if self.shape[1:] else {"width": self.shape[0]}

    def is_path(self, item: Any) -> bool:
        return isinstance(item, str | os.PathLike)

    def holds_many(self, path: Path) -> bool:
        listing = tables.is_table(path) or path.suffix.lower() in (".npz", ".txt")
        return listing or os.path.isdir(path)  # noqa: PTH112

    def items_of(self, batch: Any, columns: list[str] | None) -> Iterable[Any]:
        """The inputs in a DataFrame, or in an array that holds one or many."""
        raise NotImplementedError

    def from_memory(self, item: Any) -> np.ndarray | str:
        """One input as it is stored, or why it cannot be read."""
        raise NotImplementedError

    def from_files(self, files: list[Path]) -> Iterator[np.ndarray | str]:
        """The same for files that each hold one input."""
        raise BadInput(f"This detector takes {self.noun}, and {files[0]} is no table or npz.")
