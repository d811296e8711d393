"""What a detector answers for one input."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from uqbench.interface.method import Prediction

UNCERTAIN, ERROR = "uncertain", "error"


class _Unpacked(NamedTuple):
    path: str
    prediction: str = ""
    confidence: float = np.nan
    uncertainty: float = np.nan
    accepted: bool = False
    error: str = ""


class Decision(_Unpacked):
    """One input's row. With an `error` it has no prediction, and is not accepted.

    It unpacks into six values. `reason` is an attribute beside them.
    """

    fault = ""
    """Which kind of dead frame the input is, if any."""

    @property
    def reason(self) -> str:
        """Why the input was not accepted, or "" if it was."""
        return "" if self.accepted else ERROR if self.error else self.fault or UNCERTAIN

    def with_fault(self, fault: str) -> Self:
        decision = super()._replace(accepted=self.accepted and not fault)
        decision.fault = fault
        return decision

    def _replace(self, **changes: Any) -> Self:
        decision = super()._replace(**changes)
        decision.fault = self.fault
        return decision

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, reason={self.reason!r})"


def decisions(
    paths: Sequence[str], answer: Prediction, classes: list[str], threshold: float
) -> list[Decision]:
    assert answer.confidence is not None
    columns = (answer.log_probabilities.argmax(dim=1), answer.confidence, answer.uncertainty)
    return [
        Decision(path, classes[index], confidence, score, score <= threshold)
        for path, index, confidence, score in zip(
            paths, *(column.tolist() for column in columns), strict=True
        )
    ]


def decision_table(rows: Iterable[Decision]) -> pd.DataFrame:
    return pd.DataFrame(((*row, row.reason) for row in rows), columns=[*Decision._fields, "reason"])
