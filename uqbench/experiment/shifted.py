"""A benchmark's shifted sets: given ones, and corrupted copies of its ID test set."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from uqbench.experiment.origins import Origin
from uqbench.experiment.sets import ScoredSet
from uqbench.experiment.splitting import require_alike
from uqbench.inputs.images.conversion import conform_arrays
from uqbench.inputs.images.corruptions import CORRUPTIONS, SEVERITIES, corrupted
from uqbench.inputs.images.severities import read_severities
from uqbench.inputs.labels import speller
from uqbench.inputs.subset import Subset
from uqbench.interface.dataset import Data
from uqbench.interface.preprocessing import Geometry
from uqbench.messages.errors import BadInput, unknown

GENERATED = "corruptions"


class ShiftedSets:
    """Each comes labelled as the benchmark numbers its classes, and without those held out."""

    def __init__(
        self, inside: Origin, classes: list[str], test: Subset, geometry: Geometry | None
    ) -> None:
        self.inside, self.classes, self.test, self.geometry = inside, classes, test, geometry

    def given(self, origin: Origin, split: str | None) -> ScoredSet:
        name = f"{origin.name}:{split}" if split not in (None, "test") else origin.name
        split = split or ("test" if "test" in origin.splits else origin.splits[-1])
        data = origin.load(split, self.geometry)
        require_alike(origin, data, self.inside, self.test.data)
        return ScoredSet(self._labelled(name, data, origin.class_names), "shift")

    def stored(self, path: Path) -> list[ScoredSet]:
        """In CIFAR-10-C's layout, whose labels count through the training data's classes."""
        if self.geometry is None:
            raise BadInput(f"{path} holds images, but {self.inside.name} holds features.")
        names, family = self.inside.class_names, (path if path.is_dir() else path.parent).name
        sets = []
        for kind, severity, data in read_severities(path):
            assert data.labels is not None
            if (count := int(data.labels.max()) + 1) != len(names):
                raise BadInput(f"{path} has {count} classes, and {self.inside.name} {len(names)}.")
            if data.inputs.shape[1:] != self.test.data.inputs.shape[1:]:
                data = replace(
                    data, inputs=conform_arrays([data.inputs], self.geometry), hashes=None
                )
            subset = self._labelled(f"{family}/{kind}", data, names)
            sets.append(ScoredSet(subset, "shift", severity=severity, family=family))
        return sets

    def corrupted(self, kinds: bool | list[str]) -> list[ScoredSet]:
        if kinds and self.geometry is None:
            raise BadInput(f"`corruptions` takes images, and {self.inside.name} holds features.")
        return [
            ScoredSet(corrupted(self.test, kind, level), "shift", severity=level, family=GENERATED)
            for kind in corruption_kinds(kinds)
            for level in SEVERITIES
        ]

    def _labelled(self, name: str, data: Data, theirs: list[str]) -> Subset:
        subset, known = Subset.whole(name, data, labelled=True), self.inside.class_names
        spelt = list(map(speller(known), theirs))
        occurring = [spelt[label] for label in np.unique(subset.labels)]
        if strangers := [each for each in occurring if each not in known]:
            absent = [each for each in known if each not in occurring]
            raise BadInput(
                f"The shifted set {name} has classes that {self.inside.name} lacks: "
                f"{_some(strangers)}.{f' It has none of {_some(absent)}.' if absent else ''} A "
                "shifted set has the same classes. Other classes belong under `ood`."
            )
        position = {each: at for at, each in enumerate(self.classes)}
        labels = np.array([position.get(each, -1) for each in spelt])[subset.labels]
        if not len(kept := replace(subset, labels=labels).where(labels >= 0)):
            raise BadInput(f"The shifted set {name} has only classes that are held out.")
        return kept


def corruption_kinds(asked: bool | list[str]) -> list[str]:
    if isinstance(asked, bool):
        return [*CORRUPTIONS] if asked else []
    kinds = [*dict.fromkeys(each.strip().lower().replace("_", "-") for each in asked)]
    for kind in (kind for kind in kinds if kind not in CORRUPTIONS):
        raise unknown("corruption", kind, CORRUPTIONS)
    return kinds


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:12])) + (f" and {len(names) - 12} more" if names[12:] else "")
