"""Inputs that occur in two places, where that would flatter a result."""

from itertools import combinations

import numpy as np

from uqbench.experiment.leaks import USUAL_IN_TEST
from uqbench.experiment.schema import ID_SPLITS
from uqbench.inputs.duplicates import copies_from, likeness
from uqbench.inputs.kind import InputKind
from uqbench.inputs.subset import Subset
from uqbench.messages.errors import BadInput


def _shared(first: Subset, second: Subset) -> list[tuple[str, str]]:
    """The ids of identical inputs, one pair for each that `second` holds."""
    seen = dict(zip(first.row_hashes, first.ids, strict=True))
    pairs = zip(second.row_hashes, second.ids, strict=True)
    return [(seen[content], name) for content, name in pairs if content in seen]


def duplicates(splits: dict[str, Subset], ood: dict[str, Subset]) -> list[str]:
    """One sentence for each OoD set and each split or other OoD set that hold identical inputs."""
    inside = {f"the {x} split": splits[x] for x in ID_SPLITS if x in splits}
    outside = {f"the OoD set {name}": subset for name, subset in ood.items()}
    sentences = []
    for (one, first), (other, second) in combinations((inside | outside).items(), 2):
        if other in outside and (pairs := _shared(first, second)):
            examples = "; ".join(f"{a} and {b}" for a, b in pairs[:3])
            sentences.append(
                f"{len(pairs)} of {len(second)} inputs in {other} are identical to inputs in "
                f"{one}: {examples}{'; …' if len(pairs) > 3 else ''}."
            )
    return sentences


def _leaked(first: Subset, second: Subset, kind: InputKind | None) -> list[tuple[str, str]]:
    """With a kind, also those that are nearly the same, if they are more than is usual."""
    if kind is None:
        return _shared(first, second)
    ours, theirs = likeness(kind, [first, second])
    if np.isin(theirs.near, ours.near).mean() <= USUAL_IN_TEST:
        return _shared(first, second) if copies_from(ours, theirs).any() else []
    seen = dict(zip(ours.near, first.ids, strict=True))
    pairs = zip(theirs.near, second.ids, strict=True)
    return [(seen[number], name) for number, name in pairs if number in seen]


def is_tuning_set(
    test: Subset, tuning: Subset, registered: set[str], kind: InputKind | None
) -> bool:
    """By its name, or by a good part of its content."""
    same = _same_origin(tuning, test, registered)
    return same or len(_leaked(tuning, test, kind)) > 0.01 * min(len(tuning), len(test))


def refuse_auxiliary(
    auxiliary: Subset, tests: list[Subset], registered: set[str], kind: InputKind | None
) -> None:
    for subset in tests:
        if _same_origin(auxiliary, subset, registered):
            raise BadInput(f"{auxiliary.name} cannot be both auxiliary data and a test set.")
        if pairs := _leaked(auxiliary, subset, kind):
            raise BadInput(
                f"The auxiliary data {auxiliary.name} overlaps the test set {subset.name} in "
                f"{len(pairs)} inputs, such as {pairs[0][0]} and {pairs[0][1]}."
            )


def _same_origin(outside: Subset, test: Subset, registered: set[str]) -> bool:
    """Of the data sets that were opened by name. Paths can share a name by chance.

    Two splits with no class in common count as two data sets.
    """
    if outside.name not in registered or outside.name != test.name.partition(":")[0]:
        return False
    first, second = outside.data.labels, test.data.labels
    return first is None or second is None or not set(first.tolist()).isdisjoint(second.tolist())
