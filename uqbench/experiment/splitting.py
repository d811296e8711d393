"""A benchmark's classes and in-distribution splits."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from uqbench.experiment.origins import Origin
from uqbench.experiment.schema import Benchmark
from uqbench.inputs.labels import class_key, speller
from uqbench.inputs.subset import Subset
from uqbench.interface.dataset import Data
from uqbench.interface.preprocessing import Geometry
from uqbench.messages.errors import BadInput, unknown

HELD_OUT = "held-out"


@dataclass
class InDistribution:
    classes: list[str]
    splits: dict[str, Subset]
    """Under "train", "test" and, unless the suite asks for none, "validation"."""
    held_out_classes: list[str]
    held_out: Subset | None


def split_origin(
    origin: Origin,
    apart: dict[str, tuple[Origin, str | None]],
    spec: Benchmark,
    geometry: Geometry | None,
    seen: bool,
) -> InDistribution:
    """`apart` has the splits that other files hold. `seen`: the model was trained on this data."""
    if seen and (not spec.ood or spec.hold_out):
        raise BadInput(
            "A classifier that was trained elsewhere needs --ood, and no classes held out: it has "
            "seen them all."
        )
    splits = {
        split: Subset.whole(origin.name, origin.load(split, geometry), labelled=True)
        for split in origin.splits
    }
    if len(splits) == 1 and (not seen or apart or origin.outputs):
        splits = {"train": splits.popitem()[1]}
    splits |= {split: _apart(split, *other, origin, geometry) for split, other in apart.items()}
    _refuse_shared_groups(splits)
    if seen and "test" not in splits and origin.outputs:
        origin.notes.append(
            f"{origin.name} has no test split, so its rows were divided. If the classifier was "
            "trained on them, the figures flatter it: give its outputs on test data as `test`."
        )
        seen = False
    if seen and not {"train", "test"} <= set(splits):
        raise BadInput(
            f"With a checkpoint, {origin.name} needs its own train and test splits, or `test`. A "
            "made-up split would hold images that the model has seen."
        )
    if "train" not in splits:
        raise BadInput(f"{origin.name} has no training split, only {' and '.join(splits)}.")
    if "test" not in splits:
        splits["train"], splits["test"] = _divide(splits["train"], spec.test_size, "test_size")

    names = origin.class_names
    spec = _spelt_as(names, spec)
    held = _held_out_classes(names, spec)
    classes = _ordered([name for name in names if name not in held], spec.classes)
    position = {name: index for index, name in enumerate(classes)}
    relabel = np.array([position.get(name, -1) for name in names])
    for split, subset in splits.items():
        if subset.labels.max(initial=0) >= len(names):
            raise BadInput(f"The {split} split of {origin.name} has a class that training lacks.")
        splits[split] = replace(subset, labels=relabel[subset.labels])
    held_out = replace(splits["test"].where(splits["test"].labels < 0), name=HELD_OUT)
    splits = {split: subset.where(subset.labels >= 0) for split, subset in splits.items()}

    if "validation" not in splits and spec.validation_size and not seen:
        splits["train"], splits["validation"] = _divide(
            splits["train"], spec.validation_size, "validation_size"
        )
    _require_enough(origin.name, classes, splits)
    if held and not len(held_out):
        raise BadInput(f"The test split has no input of the held-out classes {', '.join(held)}.")
    return InDistribution(classes, splits, held, held_out if held else None)


def _apart(
    role: str, other: Origin, split: str | None, origin: Origin, geometry: Geometry | None
) -> Subset:
    """A split from another file, with its labels as the training data numbers them."""
    data = other.load(split or (role if role in other.splits else other.splits[-1]), geometry)
    require_alike(other, data, origin, origin.load(origin.splits[0], geometry))
    subset = Subset.whole(origin.name, data, labelled=True)
    index = {name: at for at, name in enumerate(origin.class_names)}
    theirs = list(map(speller(index), other.class_names))
    for label in np.unique(subset.labels):
        if (name := theirs[label]) not in index:
            raise BadInput(f"{other.name} has the class {name!r}, which {origin.name} lacks.")
    renumbered = np.array([index.get(name, -1) for name in theirs])
    return replace(subset, labels=renumbered[subset.labels])


def require_alike(other: Origin, theirs: Data, origin: Origin, ours: Data) -> None:
    def kind(each: Origin, data: Data) -> str:
        if each.outputs:
            return f"{each.outputs.width} features and {each.outputs.classes} logits"
        return f"{data.inputs.shape[1]} features" if data.inputs.ndim == 2 else "images"

    kinds = kind(other, theirs), kind(origin, ours)
    if kinds[0] != kinds[1]:
        raise BadInput(f"{other.name} holds {kinds[0]}, but {origin.name} holds {kinds[1]}.")


def _divide(subset: Subset, size: int | float, key: str) -> tuple[Subset, Subset]:
    if size >= len(subset):
        raise BadInput(f"`{key}` is {size}, but {subset.name} has only {len(subset)} to divide.")
    return subset.divide(size)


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
    if spec.hold_out is not None or spec.ood:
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


def _require_enough(name: str, classes: list[str], splits: dict[str, Subset]) -> None:
    if len(classes) < 2:
        raise BadInput(f"{name} leaves {len(classes)} class to train on. It takes at least two.")
    counts = np.bincount(splits["train"].labels, minlength=len(classes))
    if missing := [classes[index] for index in np.flatnonzero(counts == 0)]:
        raise BadInput(f"The training split of {name} has nothing of {', '.join(missing[:10])}.")
    for split, subset in splits.items():
        if not len(subset):
            raise BadInput(f"{name} has too few inputs or groups to make a {split} split.")
