"""A benchmark with its data loaded, split and checked, and every default filled in."""

from dataclasses import dataclass, field
from typing import Any, Literal

from uqbench.experiment.choosing import NetworkChoice
from uqbench.experiment.schema import Benchmark
from uqbench.inputs.kind import InputKind
from uqbench.inputs.reader import Reader
from uqbench.inputs.subset import Subset
from uqbench.questions.question import Asked, Series, Step


@dataclass(frozen=True)
class ScoredSet:
    subset: Subset
    is_ood: bool = True
    distance: Literal["near", "far"] | None = None
    tuned_on: bool = False


@dataclass
class Prepared:
    name: str
    spec: Benchmark
    classes: list[str]
    splits: dict[str, Subset]
    """Under any of "train", "validation", "test", "validation_ood" and "auxiliary"."""
    kind: InputKind
    """Of its inputs, with their preprocessing."""
    network: NetworkChoice
    readers: list[Reader]
    """That of the ID data comes first."""
    outside: list[ScoredSet] = field(default_factory=list)
    asked: list[Asked] = field(default_factory=list)
    """What each question needs."""
    default_options: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By method, those that suit its data set."""
    about: dict[str, Any] = field(default_factory=dict)
    """What the benchmark's record says besides: notes, credits, columns and held-out classes."""
    missing: list[str] = field(default_factory=list)
    """Why sets were left out."""
    warnings: list[str] = field(default_factory=list)

    @property
    def ood(self) -> dict[str, Subset]:
        return {each.subset.name: each.subset for each in self.outside}

    @property
    def tested(self) -> list[ScoredSet]:
        """The sets whose every input is scored and stored, in the order of a run's rows."""
        inside = [ScoredSet(self.splits["test"], is_ood=False)] if "test" in self.splits else []
        return inside + self.outside

    @property
    def steps(self) -> list[Step]:
        return [step for each in self.asked for step in each.steps]

    @property
    def series(self) -> list[Series]:
        return [series for each in self.asked for series in each.series]

    @property
    def fits_on_all_labels(self) -> bool:
        """False if only the series are asked for, which fit on parts of the training split."""
        return bool(self.outside or self.steps or not self.series)
