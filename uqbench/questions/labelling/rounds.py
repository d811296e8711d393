"""The rounds of one method and seed: fit on the labels so far, test, and ask for more."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt, model_validator

from uqbench.messages.validation import Settings
from uqbench.questions.question import Round

if TYPE_CHECKING:
    from uqbench.inputs.subset import Subset
    from uqbench.jobs.refitting import Refitted

MAX_ROUNDS = 1000


class Budget(Settings):
    start: PositiveInt
    """The number of labels, drawn at random, that all methods start from."""
    batch: PositiveInt
    """The number of labels that a method asks for in a round."""
    rounds: Annotated[int, Field(ge=1, le=MAX_ROUNDS)]
    """How many times it asks."""

    @model_validator(mode="before")
    @classmethod
    def _in_order(cls, values: Any) -> Any:
        if not isinstance(values, list | tuple):
            return values
        if len(values) != len(cls.model_fields):
            raise ValueError("It takes three numbers: start, batch and rounds, as in 20,40,9.")
        return dict(zip(cls.model_fields, values, strict=True))

    @property
    def counts(self) -> list[int]:
        """Of labels, at each point of a learning curve."""
        return [self.start + self.batch * at for at in range(self.rounds + 1)]


@dataclass(frozen=True)
class Rounds:
    budget: Budget
    pool: Subset
    test: Subset
    balanced: bool
    """Whether the first labels are spread evenly over the classes."""

    def next_round(
        self, refit: Callable[[Subset], Refitted], seed: int, earlier: Sequence[Round]
    ) -> Round:
        """The last round asks too, so that a longer run can go on from it."""
        new = earlier[-1]["asked"] if earlier else self._start(seed)
        labelled = np.concatenate([*(each["new"] for each in earlier), new])
        fitted = refit(self.pool.where(labelled))
        correct, losses = fitted.judged(self.test)
        rest = np.setdiff1d(np.arange(len(self.pool)), labelled)
        asked = fitted.choose(self.pool.where(rest), min(self.budget.batch, len(rest)))
        return {
            "new": new,
            "asked": rest[asked],
            "correct": np.packbits(correct),
            "accuracy": float(correct.mean()),
            "nll": float(losses.mean()),
            "classes": len(fitted.known),
            "validation_labels": fitted.validation_labels,
            "own_network": fitted.has_own_network,
        }

    def tables(self, rounds: Sequence[Round]) -> dict[str, pd.DataFrame]:
        curve = pd.DataFrame(rounds).assign(labels=self.budget.counts)
        new = curve.pop("new")
        chosen = self.pool.where(positions := np.concatenate([*new]))
        counts = np.repeat(self.budget.counts, [*map(len, new)])
        return {
            "active": curve.assign(correct=curve["correct"].map(bytes)).drop(columns="asked"),
            "chosen": pd.DataFrame({"labels": counts, "index": positions, "id": chosen.ids}),
        }

    def _start(self, seed: int) -> np.ndarray:
        # NumPy keeps the stream of RandomState fixed across versions.
        order = np.random.RandomState(seed).permutation(len(self.pool))
        if self.balanced:
            turns = pd.Series(order).groupby(self.pool.labels[order]).cumcount()
            order = order[np.argsort(turns.to_numpy(), kind="stable")]
        return order[: self.budget.start]
