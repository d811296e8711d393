"""The contents of `run.json`."""

import shlex
from typing import Any, Literal

from pydantic import BaseModel

from uqbench.messages.validation import joined_models
from uqbench.questions import QUESTIONS
from uqbench.store.origin import Origin

FORMAT_VERSION = 2
IMPORTED = "imported"
"""The `source` of a method whose scores were made elsewhere."""
UNHASHED = "unhashed-"
"""Begins the stand-in for the hash of a classifier that only its scores can identify."""
SHARED_GPU = "; the GPU was shared by several workers"
"""Ends the `hardware` of such a run."""
Figures = dict[str, dict[str, float | None]]
"""By metric and method, a benchmark's mean. None for a method that failed."""


class SplitRecord(BaseModel):
    count: int
    digest: str
    """A hash of the inputs, labels and groups."""


class OodRecord(SplitRecord):
    distance: Literal["near", "far"] | None = None
    tuned_on: bool = False
    """Options were chosen on this set, so its column is marked and left out of rankings."""


class MethodRecord(BaseModel):
    method: str
    """The registered name behind the label."""
    options: dict[str, Any] = {}
    recipe: dict[str, Any] = {}
    """Only what differs from the benchmark's recipe."""
    source: str
    """A hash of the method's file and the local modules that it imports."""
    cost: str = ""
    """The cost class, such as "post-hoc" or "5 networks"."""
    paper: str = ""
    note: str = ""
    """What a reader must know about this method's numbers."""
    departures: list[str] = []
    """How it differed from `paper` in this run, which marks its rows."""
    auxiliary: str | None = None
    """The outlier data that it trained on, which marks its row."""
    grid: dict[str, list[Any]] = {}
    criterion: str | None = None
    """What chose from the grid, such as "validation accuracy"."""
    cross_fitted: bool = False
    """Whether it was fitted on the training and the validation split together."""
    selects_only: bool = False
    """Whether it only chooses inputs to label, and so has no place in the other tables."""
    trained_here: bool = False
    """Set by a merge, if other methods of the benchmark were given its `classifiers`."""

    def add_departures(self, sentences: list[str]) -> None:
        self.departures = list(dict.fromkeys([*self.departures, *sentences]))


class ReferenceRecord(BaseModel):
    """One figure that was measured elsewhere."""

    source: str
    note: str = ""
    method: str
    ood: str = ""
    metric: str
    value: float


_OF_QUESTIONS: Any = joined_models(question.Record for question in QUESTIONS)


class BenchmarkRecord(_OF_QUESTIONS, BaseModel):
    train: str
    """The in-distribution data set: the `dataset` of its rows in the samples."""
    classes: list[str]
    columns: list[str] | None = None
    """The names of the features, if a table gave them."""
    backbone: str
    recipe: dict[str, Any]
    recipe_of_rounds: dict[str, Any] = {}
    """What takes its place on a small part of the training split."""
    preprocessing: dict[str, Any]
    splits: dict[str, SplitRecord]
    """Under "test" and, if they exist, "train", "validation", "validation_ood", "auxiliary"."""
    ood: dict[str, OodRecord]
    methods: dict[str, MethodRecord]
    """By label, in the suite's order. Includes methods that were skipped or failed."""
    held_out: list[str] = []
    """Classes taken out of training to serve as an OoD set."""
    notes: list[str] = []
    credits: dict[str, str] = {}
    """Who made each data set."""
    references: list[ReferenceRecord] = []
    classifiers: dict[int, str] = {}
    """By seed, a hash of each classifier that was trained elsewhere."""
    frame_limits: dict[str, Any] | None = None
    """What tells dead frames from the training images. None for other data, and in format 1."""
    limit: int | None = None
    """Set in a trial, whose sets were cut to at most this many inputs each."""
    published: Figures = {}
    """From the suite's `standings`. Ranks take them for the methods that did not run."""
    published_departures: dict[str, list[str]] = {}
    """By label, how the methods behind those figures differed from their papers."""

    @property
    def given(self) -> list[str]:
        """The labels whose scores come from those classifiers."""
        return [x for x, each in self.methods.items() if self.classifiers and not each.trained_here]


class Problem(BaseModel):
    kind: Literal["skipped", "failed", "chance", "warning"]
    """A "chance" result keeps its numbers but is not ranked. Skipped and failed ones have none."""
    benchmark: str | None = None
    method: str | None = None
    seed: int | None = None
    reason: str
    log: str | None = None
    """The file with the traceback, relative to the run's folder."""


class ScoreRecord(BaseModel):
    benchmark: str
    method: str
    seed: int
    key: str
    """The cache entry that holds the fitted method. Empty for imported scores, and where the
    method was only fitted on parts of the training split."""


class Provenance(BaseModel):
    command: str
    """A shell command that repeats the run."""
    suite: dict[str, Any]
    """The suite with every default filled in."""
    versions: dict[str, str]
    commit: str | None
    hardware: str
    plugins: list[str] = []
    """The names of the plugin files that the run was given."""


def words_of(command: str) -> list[str]:
    """Those of a stored command, with `--flag=value` as two."""
    try:
        words = shlex.split(command)
    except ValueError:  # edited by hand
        return []
    return [x for word in words for x in (word.split("=", 1) if word[:2] == "--" else [word])]


class RunRecord(BaseModel):
    format: int = FORMAT_VERSION
    name: str
    provenance: list[Provenance]
    """One entry, or one per run that was merged."""
    origins: list[Origin] = []
    """The suite or the data of each of those, which tells a repeat from another experiment."""
    benchmarks: dict[str, BenchmarkRecord] = {}
    scores: list[ScoreRecord] = []
    problems: list[Problem] = []
    pending: list[str] = []
    """Benchmarks that had not ended when this was written."""
    reference: str | None = None
    """The method that `against.csv` sets against each of the others."""
    files: dict[str, str] = {}
    """The SHA-256 of every other file that was written to the folder. Set on writing."""
    fingerprints: dict[str, str] = {}
    """What the stored tables, statistics and figures were made from. Set on writing."""

    @property
    def is_trial(self) -> bool:
        return any(each.limit for each in self.benchmarks.values())

    @property
    def labels(self) -> list[str]:
        return [label for each in self.benchmarks.values() for label in each.methods]
