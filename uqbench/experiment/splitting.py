"""A benchmark's classes and in-distribution splits."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from uqbench.experiment.leaks import sealed
from uqbench.experiment.schema import Benchmark
from uqbench.inputs.kind import InputKind
from uqbench.inputs.labels import class_key, renumbered, speller
from uqbench.inputs.reader import Reader
from uqbench.inputs.subset import Subset
from uqbench.messages.errors import BadInput, unknown

HELD_OUT = "held-out"
ENOUGH_GROUPS = 25
"""For the validation split. A threshold that is to keep 95% takes 19."""


@dataclass
class InDistribution:
    classes: list[str]
    splits: dict[str, Subset]
    """Under "train", "test" and, unless the suite asks for none, "validation"."""
    held_out_classes: list[str]
    held_out: Subset | None
    warnings: list[str]
    notes: list[str]


def split_data(
    inside: Reader,
    apart: dict[str, tuple[Reader, str | None]],
    spec: Benchmark,
    kind: InputKind,
    seen: bool,
) -> InDistribution:
    """`apart` has the splits that other files hold. `seen`: the model was trained on this data."""
    if seen and (spec.hold_out or (inside.divisible and not spec.ood)):
        raise BadInput(
            "A classifier that was trained elsewhere needs --ood, and no classes held out: it has "
            "seen them all."
        )
    splits = {
        split: Subset.whole(inside.name, inside.load(split, kind), labelled=True)
        for split in inside.splits
    }
    undivided = not seen or apart or not kind.default_backbone
    if inside.divisible and len(splits) == 1 and undivided:
        splits = {"train": splits.popitem()[1]}
    readers = dict.fromkeys(splits, inside) | {role: other for role, (other, _) in apart.items()}
    for role, (other, split) in apart.items():
        data = other.load(split or other.split_for(role), kind)
        other.require_like(inside)
        subset = Subset.whole(inside.name, data, labelled=True)
        labels = renumbered(subset.labels, other.class_names, inside.class_names, other.name)
        splits[role] = replace(subset, labels=labels)
    notes = []
    for role, subset in [*splits.items()]:
        if role != "test" and (empty := kind.are_empty(subset)).any():
            if empty.all():
                raise BadInput(f"All the {role} {kind.noun} of {inside.name} are empty.")
            splits[role] = subset.where(~empty)
            notes.append(f"{inside.name}: left out {empty.sum():,} empty {role} {kind.noun}.")
    _refuse_shared_groups(splits)
    as_given = {x for x, reader in readers.items() if reader.is_published or spec.independent}
    found = sealed(splits, kind, as_given)
    splits = found.splits
    divided = inside.divisible and _add_test_split(splits, inside, spec, seen)

    names = inside.class_names
    spec = _spelt_as(names, spec)
    held = _held_out_classes(names, spec)
    classes = _ordered([name for name in names if name not in held], spec.classes)
    position = {name: index for index, name in enumerate(classes)}
    relabel = np.array([position.get(name, -1) for name in names])
    for split, subset in splits.items():
        if subset.labels.max(initial=0) >= len(names):
            raise BadInput(f"The {split} split of {inside.name} has a class that training lacks.")
        splits[split] = replace(subset, labels=relabel[subset.labels])
    held_out = splits["test"].where(splits["test"].labels < 0) if held else None
    splits = {split: subset.where(subset.labels >= 0) for split, subset in splits.items()}
    if "validation" not in splits and spec.validation_size and (divided or not seen):
        size = _validation_size(splits["train"], spec)
        splits["train"], splits["validation"] = _divide(
            splits["train"], size, "validation_size", by_class=not spec.hiding_key
        )
    warnings = _require_enough(inside.name, classes, splits, seen) + found.warnings
    if held_out is not None and not len(held_out):
        raise BadInput(f"The test split has no input of the held-out classes {', '.join(held)}.")
    held_out = held_out and replace(held_out, name=HELD_OUT)
    return InDistribution(classes, splits, held, held_out, warnings, notes + found.notes)


def _add_test_split(splits: dict[str, Subset], inside: Reader, spec: Benchmark, seen: bool) -> bool:
    """Whether it had to make one."""
    if seen and inside.kind.default_backbone and not {"train", "test"} <= set(splits):
        raise BadInput(
            f"With a checkpoint, {inside.name} needs its own train and test splits, or `test`. A "
            "made-up split would hold inputs that the model has seen."
        )
    if "train" not in splits:
        raise BadInput(f"{inside.name} has no training split, only {' and '.join(splits)}.")
    if "test" in splits:
        return False
    if seen:
        inside.notes.append(
            f"{inside.name} has no test split, so its rows were divided. If the classifier was "
            "trained on them, the figures flatter it: give its outputs on test data as `test`."
        )
    splits["train"], splits["test"] = _divide(splits["train"], spec.test_size, "test_size")
    return True


def _validation_size(train: Subset, spec: Benchmark) -> int | float:
    """By default up to a third, where the inputs come in groups and the share would hold few."""
    size = spec.validation_size
    if "validation_size" in spec.model_fields_set or train.unit_count > 0.9 * len(train):
        return size
    return max(size, min(1 / 3, ENOUGH_GROUPS / train.unit_count))


def _divide(
    subset: Subset, size: int | float, key: str, by_class: bool = True
) -> tuple[Subset, Subset]:
    if size >= len(subset):
        raise BadInput(f"`{key}` is {size}, but {subset.name} has only {len(subset)} to divide.")
    if by_class:
        return subset.divide(size)
    rest, part = replace(subset, labels=np.zeros_like(subset.labels)).divide(size)
    return subset.without(part), subset.without(rest)


def _spelt_as(names: list[str], spec: Benchmark) -> Benchmark:
    """The suite's class `2` is the data's `2.0`."""
    spelt, given = speller(names), {"hold_out": spec.hold_out, "classes": spec.classes}
    return spec.model_copy(
        update={
            key: [each if each in names else spelt(each) for each in value]
            for key, value in given.items()
            if value
        }
    )


def _held_out_classes(names: list[str], spec: Benchmark) -> list[str]:
    if spec.hold_out is not None or spec.ood or spec.hiding_key:
        for name in set(spec.hold_out or []) - set(names):
            raise unknown("class to hold out", name, names)
        return [name for name in names if name in (spec.hold_out or [])]
    if len(names) < 3:
        raise BadInput(
            "There is no OoD set, and holding classes out takes three classes or more. "
            "Name one with --ood, or with `ood` in the suite."
        )
    return names[-max(1, round(0.3 * len(names))) :]


def _ordered(found: list[str], order: list[str] | None) -> list[str]:
    if order is None:
        return found
    for name in set(found) - set(order):
        raise BadInput(f"The data has the class {name!r}, which the class order lacks.")
    if len(set(order)) != len(order):
        raise BadInput("The class order names a class twice.")
    for name in set(order) - set(found):
        raise unknown("class in the class order:", name, found)
    return order


def _refuse_shared_groups(splits: dict[str, Subset]) -> None:
    for (one, first), (other, second) in combinations(splits.items(), 2):
        ours, theirs = (set(map(class_key, set(each.groups or []))) for each in (first, second))
        if shared := sorted(ours & theirs):
            raise BadInput(
                f"{len(shared)} groups of {first.name}, such as {shared[0]!r}, are in both the "
                f"{one} and the {other} split. Move each into one, or let uqbench split the data."
            )


def _require_enough(
    name: str, classes: list[str], splits: dict[str, Subset], seen: bool
) -> list[str]:
    """Gives any warnings. A classifier that was trained elsewhere knows all of its classes."""
    if len(classes) < 2:
        raise BadInput(f"{name} leaves {len(classes)} class to train on. It takes at least two.")
    trained = np.unique(splits["train"].labels) if "train" in splits else range(len(classes))
    missing = [classes[at] for at in np.setdiff1d(range(len(classes)), trained)]
    lack = f"The training split of {name} has nothing of {', '.join(missing[:10])}"
    if missing and not seen:
        raise BadInput(f"{lack}.")
    for split, subset in splits.items():
        if not len(subset):
            joined = any(each.alike is not None for each in splits.values())
            why = " Inputs that are nearly the same count as one, unless you set `independent`."
            raise BadInput(
                f"{name} has too few inputs or groups to make a {split} split.{why * joined}"
            )
    return [f"{lack}, which the methods that fit have thus never seen."] * bool(missing)
