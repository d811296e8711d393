"""A benchmark's shifted sets: given ones, and corrupted copies of its ID test set."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from uqbench.inputs.images.corruptions import SEVERITIES
from uqbench.inputs.images.severities import has_severities, read_severities, severity_folders
from uqbench.inputs.labels import speller
from uqbench.inputs.subset import Subset
from uqbench.messages.errors import BadInput, unknown
from uqbench.questions.shift.means import ShiftRecord

if TYPE_CHECKING:
    from uqbench.experiment.preparing import Preparation

GENERATED = "corruptions"
Shifted = tuple[ShiftRecord, Subset]


def given_names(preparation: Preparation) -> list[str]:
    """Those that are one set each, unlike a folder with several severities."""
    paths = {name: preparation.path(name) for name in preparation.spec.shift}
    return [
        name
        for name, path in paths.items()
        if not (path and (has_severities(path) or _folders(preparation, path)))
    ]


def _folders(preparation: Preparation, path: Path) -> list[tuple[Path, int]]:
    def is_class(name: str) -> bool:
        known = preparation.inside.class_names
        return speller(known)(name) in known

    return severity_folders(path, is_class)


def shifted_sets(preparation: Preparation) -> list[Shifted]:
    """Each is labelled as the benchmark numbers its classes, and lacks those held out."""
    given = given_names(preparation)
    sets = [_shifted(own) for name in given if (own := preparation.labelled("shift", name))]
    for name in dict.fromkeys(preparation.spec.shift):
        sets += [] if name in given else _by_severity(preparation, name)
    kind, test = preparation.prepared.kind, preparation.prepared.splits["test"]
    sets += [
        _shifted(kind.corrupted(test, corruption, severity), severity, GENERATED)
        for corruption in _corruptions(preparation)
        for severity in SEVERITIES
    ]
    names = [(record.name, record.severity) for record, _ in sets]
    for name, _ in (key for at, key in enumerate(names) if key in names[:at]):
        raise BadInput(f"Two shifted sets are named {name!r}. Rename one.")
    return sets


def _shifted(subset: Subset, severity: int | None = None, family: str = "") -> Shifted:
    name, count, digest = subset.name, len(subset), subset.digest
    record = ShiftRecord(
        count=count, digest=digest, name=name, severity=severity, family=family or name
    )
    return record, subset


def _by_severity(preparation: Preparation, name: str) -> Iterator[Shifted]:
    """The labels of CIFAR-10-C's layout count through the training data's classes."""
    path, inside = preparation.path(name), preparation.inside
    assert path is not None
    if not has_severities(path):
        for folder, severity in _folders(preparation, path):
            title = folder.parent.relative_to(path.parent).as_posix()
            if subset := preparation.labelled(
                "shift", str(folder.absolute()), f"{title}/{severity}"
            ):
                yield _shifted(replace(subset, name=title), severity, path.name)
        return
    names, family = inside.class_names, (path if path.is_dir() else path.parent).name
    for corruption, severity, data in read_severities(path, preparation.prepared.kind):
        assert data.labels is not None
        if (count := int(data.labels.max()) + 1) != len(names):
            raise BadInput(f"{path} has {count} classes, and {inside.name} {len(names)}.")
        subset = preparation.in_its_classes(f"{family}/{corruption}", data, names)
        yield _shifted(subset, severity, family)


def _corruptions(preparation: Preparation) -> list[str]:
    asked, kind = preparation.spec.corruptions, preparation.prepared.kind
    if asked and not kind.corruptions:
        name = preparation.inside.name
        raise BadInput(f"`corruptions` takes images, and {name} holds {kind.noun}.")
    if isinstance(asked, bool):
        return [*kind.corruptions] if asked else []
    names = [*dict.fromkeys(each.strip().lower().replace("_", "-") for each in asked)]
    for name in (name for name in names if name not in kind.corruptions):
        raise unknown("corruption", name, kind.corruptions)
    return names
