"""Keeping inputs that are nearly the same out of different splits, and counting them once."""

from dataclasses import dataclass, field

import numpy as np

from uqbench.experiment.schema import ID_SPLITS
from uqbench.inputs.duplicates import Likeness, copies_from, grouped, likeness
from uqbench.inputs.kind import InputKind
from uqbench.inputs.subset import Subset
from uqbench.messages.errors import BadInput

USUAL_IN_TEST = 0.08
"""The share of a test split that may be near other splits. CIFAR-10's has 0.05, and stays whole so
that figures on it compare."""
LEAST_LEFT = 0.25
"""If less of a split is left, that is likely to be the part of the leak which was not found."""


@dataclass
class Sealed:
    splits: dict[str, Subset]
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def sealed(splits: dict[str, Subset], kind: InputKind, published: set[str]) -> Sealed:
    """Each split in groups, and without what an earlier one holds. `published` ones stay so."""
    result, names = Sealed(dict(splits)), [name for name in ID_SPLITS if name in splits]
    if published >= {*names}:
        return result
    found = dict(zip(names, likeness(kind, [splits[name] for name in names]), strict=True))
    for name in (name for name in names if name not in published):
        keep = np.ones(len(splits[name]), bool)
        for other in (x for x in names if x in published or x in names[: names.index(name)]):
            keep &= ~_leaked(name, other, splits, found, result)
        result.splits[name] = grouped(splits[name].where(keep), found[name].near[keep])
        what = f"the {name} split" if names[1:] else "the data"
        result.notes += _groups_note(what, result.splits[name])
    return result


def in_groups(subset: Subset, kind: InputKind, notes: list[str]) -> Subset:
    """For a set that is only scored."""
    subset = grouped(subset, likeness(kind, [subset])[0].near)
    notes += _groups_note("the set", subset)
    return subset


def _leaked(
    name: str, other: str, splits: dict[str, Subset], found: dict[str, Likeness], said: Sealed
) -> np.ndarray:
    """Which inputs of the split must go, for being like those of the other."""
    subset, ours, theirs = splits[name], found[name], found[other]
    leaked = (same := copies_from(theirs, ours)) | np.isin(ours.near, theirs.near)
    if name == "test" and leaked.mean() <= USUAL_IN_TEST:
        if near := (leaked & ~same).sum():
            said.notes.append(
                f"{subset.name}: {near:,} of {len(subset):,} test inputs are nearly the same as "
                f"inputs of the {other} split, which is few enough for them to stay."
            )
        leaked = same
    if not leaked.any():
        return leaked
    own, others = (each.equal if same.any() else each.near for each in (ours, theirs))
    earlier, ids = dict(zip(others[::-1], splits[other].ids[::-1], strict=True)), subset.ids
    shown = np.flatnonzero(same if same.any() else leaked)[:3]
    examples = "; ".join(f"{earlier[own[at]]} and {ids[at]}" for at in shown)
    how = "identical to" if (leaked == same).all() else "nearly the same as"
    fact = (
        f"{leaked.sum():,} of {len(subset):,} inputs in the {name} split are {how} inputs in "
        f"the {other} split, such as {examples}."
    )
    if 1 - leaked.mean() < LEAST_LEFT:
        raise BadInput(
            f"{fact} Figures and thresholds from them would not hold on new inputs. Give a {name} "
            "split of other inputs, or give `uqbench run` all the data as one set, which it splits "
            "so that such inputs stay together. If they are alike only by chance, as new inputs "
            "will be, set `independent`."
        )
    said.warnings.append(f"{fact} They are left out of the {name} split. `independent` keeps them.")
    return leaked


def _groups_note(what: str, subset: Subset) -> list[str]:
    if subset.unit_count == len(subset):
        return []
    sizes, ids = np.bincount(subset.units), subset.ids
    one, other = np.flatnonzero(subset.units == sizes.argmax())[:2]
    joined = "" if subset.alike is None else ", as some are nearly the same"
    return [
        f"{subset.name}: the {len(subset):,} inputs of {what} form {len(sizes):,} groups{joined}. "
        f"The largest has {sizes.max():,}, such as {ids[one]} and {ids[other]}. A group is never "
        "split, and counts once."
    ]
