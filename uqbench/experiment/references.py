"""Figures from elsewhere, as a suite gives them."""

from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, model_validator

from uqbench.messages.validation import Settings


class Reference(Settings):
    """Every other key names a metric. A run checks those against the table of metrics."""

    model_config = ConfigDict(extra="allow")

    source: Annotated[str, Field(pattern=r"\S")]
    note: str = ""

    def figures(self) -> Iterator[tuple[str, str | None, str, Any]]:
        """Each one's metric, OoD set, label and value. Its keys come in that order."""
        for metric, table in (self.model_extra or {}).items():
            for key, entry in table.items() if isinstance(table, dict) else ():
                if isinstance(entry, dict):
                    yield from ((metric, key, label, value) for label, value in entry.items())
                else:
                    yield metric, None, key, entry

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not any(self.figures()):
            raise ValueError("It has no figures. Add some, such as accuracy.softmax = 0.92.")
        return self
