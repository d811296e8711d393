"""Labelling: whether a method learns more from the inputs that it asks labels for than from any."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import pandas as pd
from pydantic import BaseModel, Field

from uqbench.drawing.cells import Table
from uqbench.messages.errors import BadInput
from uqbench.messages.flags import Flag
from uqbench.messages.validation import Settings
from uqbench.questions.labelling import exhibits
from uqbench.questions.labelling.curves import BASELINE, CHOSEN, Curves
from uqbench.questions.labelling.rounds import Budget, Rounds
from uqbench.questions.question import JOB, Asked, Chart, Measure, Question, Series, StoredTable

if TYPE_CHECKING:
    from uqbench.experiment.preparing import Preparation
    from uqbench.report.view import View

_METRICS = ["accuracy", "nll"]
_OVERALL = Measure("mean_accuracy", "labelling")


def _as_csv(rows: pd.DataFrame) -> pd.DataFrame:
    long = rows.melt([*JOB, "labels"], _METRICS, "metric", ignore_index=False)
    return long.sort_index(kind="stable")


class Labelling(Question):
    text = "Which inputs should be labelled next?"
    order = 5
    stored: ClassVar = {
        # Each point of a curve. `classes` counts those that have a label, and `correct` has a bit
        # for each ID test input.
        "active": StoredTable(
            [*JOB, "labels", *_METRICS, "classes", "validation_labels", "own_network", "correct"],
            as_csv=_as_csv,
            stands_alone=True,
        ),
        # Each input that got its label, in the order of asking. `labels` is the first point that
        # had it, and `index` its position in the training split.
        "chosen": StoredTable([*JOB, "labels", "index", "id"], [*JOB[:2], "id"], stands_alone=True),
    }
    charts: ClassVar = {
        "learning": Chart(
            exhibits.learning_figure,
            "Learning curves",
            "Means over seeds, with 95% bands. A gain is paired by seed and test input, so its "
            "band can be far narrower than those of the two curves.",
            prominent=True,
        ),
    }

    class Keys(Settings):
        active: Annotated[Budget | None, Flag(commas=True)] = None
        """Hide the training labels, and let each method ask for some. It takes three numbers: the
        labels to `start` with, the `batch` of a round, and the `rounds`."""
        balanced_start: Annotated[bool, Flag()] = False
        """With `active`, draw the first labels evenly from the classes, as many papers do. Nobody
        could without knowing the hidden labels."""

    class Record(BaseModel):
        active: Budget | None = Field(default=None, title="the budget of labels (`active`)")
        first_labels: Literal["random", "balanced"] | None = Field(
            default=None, title="the first labels (`balanced_start`)"
        )

    def hiding_key(self, spec: Any) -> str | None:
        return "active" if spec.active else None

    def ask(self, preparation: Preparation) -> Asked:
        budget, balanced = preparation.spec.active, preparation.spec.balanced_start
        if not budget:
            if balanced:
                raise BadInput("`balanced_start` goes with `active`.")
            return Asked()
        pool, test = (preparation.prepared.splits[name] for name in ("train", "test"))
        if budget.counts[-1] > len(pool):
            raise BadInput(
                f"`active` asks for {budget.start:,} + {budget.rounds:,} × {budget.batch:,} = "
                f"{budget.counts[-1]:,} labels, but the training split of {pool.name} has only "
                f"{len(pool):,} inputs."
            )
        rounds = Rounds(budget, pool, test, balanced)
        key = [test.digest, budget.start, budget.batch, balanced]
        series = Series(
            "labelling", key, len(budget.counts), BASELINE, rounds.next_round, rounds.tables
        )
        record = {"active": budget, "first_labels": "balanced" if balanced else "random"}
        return Asked(record=record, series=[series])

    def leaders(
        self, record: Any, rows: Callable[[str], pd.DataFrame], unranked: Collection[str]
    ) -> dict[Measure, dict[str, bool]]:
        return {_OVERALL: Curves(record, rows, unranked).leaders(CHOSEN)} if record.active else {}

    def answer(self, view: View) -> tuple[list[str], str]:
        if not (curves := exhibits.curves_of(view)) or not (best := curves.best(CHOSEN)):
            return [], ""
        return best, f"{exhibits.span(curves)}: {curves.accuracy(best[0], CHOSEN).mean:.3f}"

    def findings(self, view: View) -> list[str]:
        return exhibits.findings(view, curves) if (curves := exhibits.curves_of(view)) else []

    def tables(self, view: View) -> list[Table]:
        if not (curves := exhibits.curves_of(view)):
            return []
        return [exhibits.gains_table(view, curves), exhibits.learning_table(view, curves)]
