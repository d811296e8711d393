"""What a detector answers for one input."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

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
        self.fault = fault
        return self

    def _replace(self, **changes: Any) -> Self:
        return super()._replace(**changes).with_fault(self.fault)

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, reason={self.reason!r})"


def decision_table(rows: Iterable[Decision]) -> pd.DataFrame:
    return pd.DataFrame(((*row, row.reason) for row in rows), columns=[*Decision._fields, "reason"])
