"""The models and sets that a Python caller gives, behind a benchmark's names for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch

from uqbench.experiment.module_reader import ModuleReader, Passes
from uqbench.inputs.objects import ObjectReader
from uqbench.inputs.outputs.kind import ClassifierOutputs
from uqbench.inputs.outputs.readers import OutputObjects, as_array
from uqbench.inputs.tables import some
from uqbench.interface.model import Outputs
from uqbench.messages.errors import BadInput

ID_SPLITS = ("train", "validation", "test")


@dataclass
class Objects:
    given: Mapping[tuple[str, str], Any]
    """By the benchmark's key, and by the name under that key."""
    models: Sequence[Any] | None
    """None if the sets are a classifier's outputs."""
    head: Any
    device: torch.device
    classes: list[str] | None = None
    first_split: str = "train"
    """The split that stands under the key `train`, since a caller may have no training data."""
    fits: bool = True
    """Whether any method may ask for the outputs on the training data."""
    notes_on_images: list[str] = field(default_factory=list)

    def array(self, key: str, name: str) -> np.ndarray | None:
        return as_array(self.given[key, name])

    def open(self, key: str, name: str, labelled: bool) -> ObjectReader:
        given, split = self.given[key, name], self.first_split if key == "train" else key
        among = f"the {'OoD' if key == 'ood' else key} set {name}"
        title = split if key == "train" or name == key else among
        if isinstance(given, Outputs) != (self.models is None):
            raise BadInput(
                f"Without a model, {title} must be uqbench.Outputs(features, logits, labels)."
                if self.models is None
                else f"With a model, {title} must hold inputs for it. Outputs need no model."
            )
        reader: ObjectReader
        if self.models is None:
            reader = OutputObjects(ClassifierOutputs, given, self.head, title)
        else:
            reader = ModuleReader(self._passes, given, title, self.fits or split != "train")
        reader.name, reader.splits = name, (split if split in ID_SPLITS else "test",)
        if labelled:
            reader.class_names, reader.own_classes = self._class_names(given, reader.logits, title)
        if key == "train" and len(reader.native_shape()) == 3:
            reader.notes += self.notes_on_images
        return reader

    @cached_property
    def _passes(self) -> Passes:
        return Passes(self.models or (), self.head, self.device)

    def _class_names(
        self, given: Any, logits: int, title: str
    ) -> tuple[list[str], list[str] | None]:
        """Those of the ID data, and those that this set's labels count through if it has any."""
        if self.classes is not None and not len({*self.classes}) == len(self.classes) == logits:
            raise BadInput(f"`classes` must be {logits} distinct names, one for each logit.")
        listed = [_names_of(each) for (key, _), each in self.given.items() if key in ID_SPLITS]
        own, named = _names_of(given), [x for x in listed if len({*x}) == len(x) == logits]
        if not named:
            if own and own != (first := next(filter(None, listed), own)):
                raise BadInput(
                    f"The classes of {title} are {some(own)}, and those of the ID data "
                    f"{some(first)}. Neither has one name for each logit, so the labels cannot be "
                    "matched. Give them the same classes, or pass (inputs, labels)."
                )
            return self.classes or [*map(str, range(logits))], None
        # The data's own names in another order are the order of the logits. Others only rename.
        new = self.classes if self.classes and {*self.classes} != {*named[0]} else named[0]
        renamed = dict(zip(named[0], new, strict=True))
        return new, [renamed.get(name, name) for name in own or named[0]]


def _names_of(given: Any) -> list[str]:
    """Its classes, if it has them as torchvision's data sets do."""
    while not hasattr(given, "classes") and hasattr(given, "dataset"):
        given = given.dataset
    names = getattr(given, "classes", None)
    return [*map(str, names)] if isinstance(names, list) else []
