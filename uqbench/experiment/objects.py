"""The sets that a Python caller gives, behind a benchmark's names for them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from uqbench.inputs.outputs.readers import as_array
from uqbench.inputs.reader import Reader


@dataclass
class Objects(ABC):
    given: Mapping[tuple[str, str], Any]
    """By the benchmark's key, and by the name under that key."""
    first_split: str = field(default="train", kw_only=True)
    """The split that stands under the key `train`, since a caller may have no training data."""
    tested: bool = field(default=True, kw_only=True)
    """Not so for a detector alone, which needs neither a test split nor an OoD set."""

    @abstractmethod
    def open(self, key: str, name: str, **how: Any) -> Reader:
        """`how` is of `Reading`."""

    def array(self, key: str, name: str) -> np.ndarray | None:
        return as_array(self.given[key, name])

    def role(self, key: str, name: str) -> tuple[str, str]:
        """The set's split or key, and what messages call it."""
        split = self.first_split if key == "train" else key
        among = f"the {'OoD' if key == 'ood' else key} set {name}"
        return split, split if key == "train" or name == key else among
