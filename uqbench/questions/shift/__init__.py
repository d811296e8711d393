"""Shift: whether a method's probabilities hold on the same classes under other conditions."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from uqbench.drawing.cells import Table
from uqbench.messages.flags import Flag
from uqbench.messages.validation import Names, Settings
from uqbench.questions.question import (
    JOB,
    METRICS,
    Asked,
    Chart,
    Measure,
    Question,
    Step,
    StoredTable,
    of_sets,
)
from uqbench.questions.shift.exhibits import corruption_table, shift_figure, shift_table
from uqbench.questions.shift.means import ShiftRecord, shift_leaders, shift_means
from uqbench.statistics.intervals import Sampling
from uqbench.statistics.metric import MEAN

if TYPE_CHECKING:
    from uqbench.experiment.preparing import Preparation
    from uqbench.inputs.subset import Subset
    from uqbench.jobs.fitted import Fitted
    from uqbench.report.view import View


HEADLINE = "nll"
"""Over all shifted sets, it says who leads. It punishes both errors and confidence in them."""
_OVERALL = Measure(MEAN + HEADLINE, "shifted")


def _as_csv(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.drop(columns=["error", "units"]).astype({"severity": "Int64"})


class Shift(Question):
    text = "Do its probabilities hold under shift?"
    order = 2
    stored: ClassVar = {
        # Each set's metrics, since there can be too many sets to keep each input's scores. `error`
        # is the standard error over test sets of `units` independent draws.
        "shift": StoredTable(
            [*JOB, "dataset", "severity", "metric", "value", "error", "units"], as_csv=_as_csv
        )
    }
    charts: ClassVar = {
        "shift": Chart(
            shift_figure,
            "Under shift",
            "Means over seeds and kinds of corruption, with any given sets as single markers. "
            "Methods that share a classifier's probabilities share a curve. The level line is the "
            "coverage that prediction sets promise on clean data.",
            prominent=True,
        ),
    }

    class Keys(Settings):
        shift: Annotated[Names, Flag(names="data")] = Field(default_factory=list)
        """Labelled data of the same classes from another source, or a folder of CIFAR-10-C's .npy
        files."""
        corruptions: Annotated[bool | Names, Flag(commas=True, some="corruption")] = False
        """Also test on damaged copies of the ID test images: of all kinds, or of those listed."""

    class Record(BaseModel):
        shift: list[ShiftRecord] = []

    def labelled_sets(self, preparation: Preparation) -> list[tuple[str, str]]:
        from uqbench.questions.shift.sets import given_names  # which imports torch

        return [("shift", name) for name in given_names(preparation)]

    def ask(self, preparation: Preparation) -> Asked:
        from uqbench.questions.shift.sets import shifted_sets

        sets = shifted_sets(preparation)
        steps = [Step("shift", x.model_dump(), partial(_summarised, own, x)) for x, own in sets]
        return Asked(steps, {"shift": [record for record, _ in sets]})

    def merge(self, ours: Any, theirs: Any) -> list[str]:
        digests = {(each.name, each.severity): each.digest for each in ours.shift}
        changed = [
            x for x in theirs.shift if digests.get((x.name, x.severity), x.digest) != x.digest
        ]
        ours.shift = ours.shift + [each for each in theirs.shift if each not in ours.shift]
        return [*dict.fromkeys(f"the shifted set {each.name}" for each in changed)]

    def leaders(
        self, record: Any, rows: Callable[[str], pd.DataFrame], unranked: Collection[str]
    ) -> dict[Measure, dict[str, bool]]:
        if not record.shift:
            return {}
        means = shift_means(rows("shift"), record.shift, HEADLINE)
        return {_OVERALL: shift_leaders(means, HEADLINE, unranked)}

    def answer(self, view: View) -> tuple[list[str], str]:
        if not (leaders := view.leaders(_OVERALL)):
            return [], ""
        means = shift_means(view.run.rows("shift", view.name), view.record.shift, HEADLINE)
        values = {label: each.estimate(HEADLINE)[0] for label, each in means.items()}
        best = sorted(leaders, key=values.__getitem__)
        return best, f"mean {METRICS[HEADLINE].title} under shift: {values[best[0]]:.3f}"

    def tables(self, view: View) -> list[Table]:
        return [shift_table(view), corruption_table(view)]


def _summarised(subset: Subset, record: ShiftRecord, fitted: Fitted) -> dict[str, list[Any]]:
    columns = fitted.columns(subset)[0]
    columns |= {"correct": columns["prediction"] == subset.labels, "label": subset.labels}
    sampling, rows = Sampling([np.arange(len(subset))], subset.units), []
    for metric in of_sets(ood=False):
        arguments = metric.arguments({"id": columns})
        if arguments and not np.isnan(value := float(metric.value(*arguments))):
            error = np.inf
            if np.isfinite(value):
                error = float(np.linalg.norm(sampling.deviations(metric.influence(*arguments)[0])))
            where = record.name, record.severity or np.nan
            rows.append((*where, metric.name, value, error, sampling.units))
    return pd.DataFrame(rows, columns=Shift.stored["shift"].columns[len(JOB) :]).to_dict("list")
