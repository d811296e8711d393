"""What a metric is. Questions declare them, for results, intervals, comparisons and reports."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

Role = Literal["id", "ood"]
Columns = Mapping[str, np.ndarray]
"""What is known of each input of one set. Every set has "uncertainty", and may have its `PARTS`. A
labelled set may have "correct", "label", any of `LABELLED` and the columns that questions add."""

PARTS = ("aleatoric", "epistemic")
LABELLED = ("probability", "nll", "brier", "covered", "set_size")
"""`probability` is that of the predicted class, and the last two are of its prediction set."""


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    better: Literal["higher", "lower"] | None
    """None if methods are not ranked by it."""
    needs: Mapping[Role, Sequence[str | tuple[str, ...]]]
    """The columns that it reads from the set of each role. They are its functions' arguments.

    Of a tuple, it reads the first that the set has.
    """
    value: Callable[..., float]
    """Gives NaN where the metric is not defined."""
    influence: Callable[..., Sequence[np.ndarray]]
    """Gives an array for each role, with one value per input."""
    range: tuple[float, float] = (0, 1)
    main: bool = False
    """Whether the report's main table shows it."""
    note: str = ""
    """A sentence for the caption of every table that shows it."""

    @property
    def sign(self) -> int:
        """Times this, higher is better."""
        return {"higher": 1, "lower": -1, None: 0}[self.better]

    def arguments(self, sets: Mapping[Role, Columns]) -> list[np.ndarray] | None:
        """None if the sets lack something that it needs."""
        found = []
        for role, needs in self.needs.items():
            for need in needs:
                own = sets.get(role, {})
                if not (names := [x for x in np.atleast_1d(need) if x in own]):
                    return None
                found.append(own[names[0]])
        return found


TIMES = {"train_seconds": "Train", "predict_seconds": "Predict"}
"""The titles of the results that a clock measures. They have no intervals."""
GROUPS = ("near", "far", "all")
MEAN = "mean_"
"""Before a metric's name, its mean over one of the `GROUPS` of OoD sets."""
