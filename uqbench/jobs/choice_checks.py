"""The conformance checks of how a method chooses inputs to label."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch

from uqbench.experiment.configured import ConfiguredMethod
from uqbench.inputs.subset import Subset
from uqbench.interface.method import Method
from uqbench.jobs.refitting import Refitted
from uqbench.messages.errors import CheckFailed
from uqbench.sources.source import Source
from uqbench.training.stand_in import CPU, STAND_IN, stand_in

LABELS, BATCH, POOL = 40, 10, 200


class Chooser:
    """A method under test."""

    def __init__(
        self,
        configured: ConfiguredMethod,
        source: Source,
        briefly: Callable[[torch.device], Source],
    ) -> None:
        self.configured, self.source, self.briefly = configured, source, briefly
        self.method = source.registry.method(configured.method)
        train = source.prepared.splits["train"]
        order = np.random.RandomState(0).permutation(len(train))
        self.labelled, self.rest = train.where(order[:LABELS]), train.where(order[LABELS:])
        self.pool = self.rest.where(np.arange(POOL))

    def refitted(self, labelled: Subset, device: torch.device = CPU) -> Refitted:
        return Refitted(self.briefly(device), self.configured, 0, labelled)

    @cached_property
    def fitted(self) -> Refitted:
        return self.refitted(self.labelled)


def chooses(chooser: Chooser) -> None:
    chooser.fitted.choose(chooser.pool, BATCH)
    chooser.fitted.judged(chooser.pool)


def any_count(chooser: Chooser) -> None:
    for pool, count in ((POOL, 1), (BATCH, BATCH), (1, 1)):
        chooser.fitted.choose(chooser.pool.where(np.arange(pool)), count)


def copies(chooser: Chooser) -> None:
    chooser.fitted.choose(chooser.pool.where(np.arange(3 * BATCH) % 2), BATCH)


def few_labels(chooser: Chooser) -> None:
    firsts = np.unique(chooser.labelled.labels, return_index=True)[1]
    for count in (2, 1, 0):
        chooser.refitted(chooser.labelled.where(firsts[:count])).choose(chooser.pool, BATCH)


def direction(chooser: Chooser) -> None:
    if chooser.method.choose_batch is not Method.choose_batch:
        return  # and then it may well prefer typical inputs
    fitted = Refitted(chooser.source, chooser.configured, 0, chooser.labelled)
    wrong = ~fitted.judged(chooser.rest)[0]
    order = fitted.choose(chooser.rest, len(chooser.rest))
    first, last = (wrong[half].mean() for half in np.array_split(order, 2))
    if len(fitted.predict(chooser.rest).uncertainty.unique()) == 1:
        raise CheckFailed(
            "Every input gets the same score. Look for a value that rounds to 0 or 1."
        )
    if first <= last:
        raise CheckFailed(
            f"It asks first for the inputs that it already gets right: {first:.0%} of the first "
            f"half are wrong, and {last:.0%} of the second. Negate a score that is a confidence."
        )


def repeats(chooser: Chooser) -> None:
    fits = chooser.fitted, chooser.refitted(chooser.labelled)
    first, second = (each.choose(chooser.pool, BATCH) for each in fits)
    if not np.array_equal(first, second):
        raise CheckFailed(
            "With one seed it chose two different batches. Draw from torch, numpy.random or "
            "random, whose global generators uqbench seeds, and keep nothing in the class."
        )


def moves(chooser: Chooser) -> None:
    with stand_in():
        chooser.refitted(chooser.labelled, STAND_IN).choose(chooser.pool, BATCH)


CHOICE_CHECKS: dict[str, Callable[[Chooser], None]] = {
    "chooses a batch": chooses,
    "a batch of one, or the whole pool": any_count,
    "a pool of copies": copies,
    "few labels, or none": few_labels,
    "asks for what it gets wrong": direction,
    "same seed, same batch": repeats,
    "chooses on a second device": moves,
}
