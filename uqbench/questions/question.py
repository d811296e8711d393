"""The interface of a question. The engine and the report loop over them, and name none."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import pandas as pd
from pydantic import BaseModel

from uqbench.drawing.cells import Table
from uqbench.drawing.sheet import Sheet
from uqbench.messages.validation import Settings
from uqbench.statistics.metric import MEAN, TIMES, Metric

if TYPE_CHECKING:
    from uqbench.experiment.preparing import Preparation
    from uqbench.inputs.subset import Subset
    from uqbench.jobs.fitted import Fitted
    from uqbench.jobs.refitting import Refitted
    from uqbench.report.view import View

QUESTIONS: list[Question] = []
METRICS: dict[str, Metric] = {}
"""Both are filled as the package is imported."""
JOB = ["benchmark", "method", "seed"]
LOSSES = "losses"
"""The stored table with a row for each ID test input, whose columns metrics can read."""


def of_sets(ood: bool) -> list[Metric]:
    """The metrics that need an OoD set, or those that need none."""
    return [metric for metric in METRICS.values() if ("ood" in metric.needs) == ood]


@dataclass(frozen=True)
class Measure:
    """A metric against one OoD set, its mean over a group of them, or a time."""

    metric: str
    ood: str = ""

    @property
    def is_mean(self) -> bool:
        """Whether `ood` names a group of sets."""
        return self.metric.startswith(MEAN)

    @property
    def declared(self) -> Metric | None:
        """None for a time."""
        return METRICS.get(self.metric.removeprefix(MEAN))

    @property
    def title(self) -> str:
        if metric := self.declared:
            return metric.title + {1: " ↑", -1: " ↓", 0: ""}[metric.sign]
        return TIMES.get(self.metric, self.metric)


ACCURACY = Measure("accuracy")


class StoredTable(NamedTuple):
    """A table of a run's folder. It has a row for each `JOB`, or else for each "benchmark"."""

    columns: list[str]
    categorical: Sequence[str] = ()
    """Text that repeats over very many rows."""
    as_csv: Callable[[pd.DataFrame], pd.DataFrame] | None = None
    """If the folder has it as a CSV too, that file's content."""
    stands_alone: bool = False
    """Whether a job may have rows here and no results, as the jobs of a series do."""


class Step(NamedTuple):
    """What is computed with each fitted method, and cached by itself."""

    table: str
    """One of the question's stored tables, or `LOSSES`."""
    key: object
    """All that it depends on besides the method, as JSON values."""
    compute: Callable[[Fitted], Mapping[str, Any]]
    """Gives that table's columns, without those of the `JOB`."""


Round = Mapping[str, Any]
"""What one round of a series found, as arrays and numbers."""


class Series(NamedTuple):
    """Rounds that each fit a method anew, on a part of the training split. Each is cached."""

    name: str
    """Its title in progress lines, and the key of its methods in `default_methods.json`."""
    key: object
    """All that a round depends on besides the method, the seed and the rounds before it."""
    rounds: int
    baseline: str
    """The method that runs whichever others do."""
    next_round: Callable[[Callable[[Subset], Refitted], int, Sequence[Round]], Round]
    """From a way to fit the method on a part, the seed, and the rounds so far."""
    tables: Callable[[Sequence[Round]], Mapping[str, pd.DataFrame]]
    """Its stored tables, without the columns of the `JOB`."""


@dataclass
class Asked:
    """What a question needs of one benchmark."""

    steps: list[Step] = field(default_factory=list)
    record: dict[str, Any] = field(default_factory=dict)
    """The fields of its `Record`."""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    """Its stored tables that are the same for all methods."""
    series: list[Series] = field(default_factory=list)


class Chart(NamedTuple):
    draw: Callable[[View], Sheet | None]
    """Gives None if there is nothing to show."""
    title: str
    caption: str
    prominent: bool = False


class Question:
    text: ClassVar[str]
    order: ClassVar[float]
    """Its place in a report."""
    metrics: ClassVar[Sequence[Metric]] = ()
    """Each gets its rows in the results, intervals, comparisons and leaders."""
    columns: ClassVar[Sequence[str]] = ()
    """Those that its steps add to `LOSSES`."""
    stored: ClassVar[Mapping[str, StoredTable]] = {}
    charts: ClassVar[Mapping[str, Chart]] = {}

    class Keys(Settings):
        """Its keys of a benchmark. Each is also a flag, and an argument of `compare`."""

    class Record(BaseModel):
        """Its fields of a benchmark in `run.json`. They are empty unless it was asked."""

    def hiding_key(self, spec: Any) -> str | None:
        """The key by which this benchmark hides its training labels from the methods, if it does.

        It then trains its own networks, needs no OoD set, and holds no class out by default.
        """
        return None

    def labelled_sets(self, preparation: Preparation) -> list[tuple[str, str]]:
        """The key and the name of each set that it loads. All are opened before any is read."""
        return []

    def ask(self, preparation: Preparation) -> Asked:
        return Asked()

    def was_asked(self, record: Any) -> bool:
        """Whether the benchmark has keys for it. Some questions are answered without."""
        return any(getattr(record, name) for name in self.Record.model_fields)

    def merge(self, ours: Any, theirs: Any) -> list[str]:
        """Add another run's record of a benchmark to ours. Gives what they disagree about."""
        differences = []
        for name, declared in self.Record.model_fields.items():
            own, other = getattr(ours, name), getattr(theirs, name)
            setattr(ours, name, own or other)
            differences += [declared.title or name] if own and other and own != other else []
        return differences

    def leaders(
        self, record: Any, rows: Callable[[str], pd.DataFrame], unranked: Collection[str]
    ) -> dict[Measure, dict[str, bool]]:
        """Who could be the best, by what it measures in its own stored tables."""
        return {}

    def answer(self, view: View) -> tuple[list[str], str]:
        """Who could be the best, with the best figure first, and what they were judged by."""
        return [], ""

    def findings(self, view: View) -> list[str]:
        """If it has results that stand alone: its answer, and then sentences that qualify that."""
        return []

    def tables(self, view: View) -> list[Table]:
        """Those without a filled cell are left out."""
        return []

    def is_prominent(self, view: View) -> bool:
        """Whether the page shows its `prominent` tables and charts at once."""
        return view.asks_more
