"""How what a detector is asked about becomes batches for its networks."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_map

from uqbench.inputs.incoming import Incoming, is_live
from uqbench.inputs.kind import InputKind
from uqbench.inputs.outputs.checking import NORMALISED
from uqbench.inputs.outputs.readers import laid_out
from uqbench.inputs.tensors.scales import Scales, require_one_scale
from uqbench.inputs.tensors.torch_datasets import count_of, rows_of
from uqbench.interface.model import Model, Outputs
from uqbench.interface.split import inference_batch_size, sent
from uqbench.messages.errors import BadInput
from uqbench.networks.calling import at_least_two, call
from uqbench.networks.given_modules import GivenClassifier, GivenModule
from uqbench.training.inference import evaluating

FITTED = "the data that the detector was fitted on"


class Arrived(NamedTuple):
    paths: list[str]
    errors: list[str]
    """For each input, why it cannot be read, or ""."""
    values: Any
    """Those of the others, or None if there are none."""


class Feed(ABC):
    batch_size: int | None = None

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.notes: list[str] = []

    @abstractmethod
    def batches(self, inputs: Any, size: int | None) -> Iterator[Arrived]: ...

    @abstractmethod
    def preprocessed(self, values: Any) -> Any:
        """A copy on the device."""


def _nameless(values: Any, size: int | None) -> Iterator[Arrived]:
    for start in range(0, count := count_of(values), size or count):
        part = rows_of(values, slice(start, start + (size or count)))
        yield Arrived([""] * count_of(part), [""] * count_of(part), part)


class RawFeed(Feed):
    """Inputs as users have them, of a kind whose preprocessing the detector holds."""

    def __init__(self, kind: InputKind, columns: list[str] | None, device: torch.device) -> None:
        super().__init__(device)
        self.kind, self._columns, self._normalise = kind, columns, kind.normaliser(device)
        self.batch_size = inference_batch_size(kind.shape, device)

    def batches(self, inputs: Any, size: int | None) -> Iterator[Arrived]:
        incoming = Incoming(self.kind, self._columns)
        self.notes = incoming.notes
        # One item may be a whole folder, which is there already and so is scored in batches.
        items = map(incoming.read, ([x] for x in inputs) if is_live(inputs) else [inputs])
        for named in [chain.from_iterable(items)] if size else items:
            while batch := list(islice(named, size or self.batch_size)):
                errors = [x if isinstance(x, str) else "" for _, x in batch]
                readable = [x for _, x in batch if not isinstance(x, str)]
                values = torch.from_numpy(np.stack(readable)) if readable else None
                yield Arrived([path for path, _ in batch], errors, values)

    def preprocessed(self, values: Any) -> Any:
        return self._normalise(sent(values, self.device))


class ModuleFeed(Feed):
    """Inputs that the caller has preprocessed for a model."""

    def __init__(self, module: GivenModule, about: GivenClassifier) -> None:
        super().__init__(module.device)
        self._module, self._about, self._tried = module, about, set[str]()

    def batches(self, inputs: Any, size: int | None) -> Iterator[Arrived]:
        if isinstance(inputs, Outputs):
            raise BadInput("This detector takes inputs for its model.")
        data, expected = self._module.reads(inputs, "the batch"), self._about.shape
        # Sequences may differ in length, but images may not in size.
        if len(data.shape) != len(expected) or (len(expected) == 3 and data.shape != expected):
            raise BadInput(
                f"The detector was fitted on inputs of the shape {expected}, and takes a batch of "
                f"those. Here each has the shape {data.shape}."
            )
        return (x for batch, _ in data.batches() for x in _nameless(self._checked(batch), size))

    def _checked(self, batch: Any) -> Any:
        about, module, scales = self._about, self._module, Scales()
        # Each form is tried once, since a detector is asked about the same one again and again.
        form = str(tree_map(lambda x: (x.dtype, x.shape[1:] == about.shape), batch))
        if form not in self._tried:
            with evaluating(), module.taking(batch, "the batch"):
                call(module.whole, module.fed(at_least_two(rows_of(batch, slice(2)))))
            self._tried.add(form)
        scales.add(batch)
        require_one_scale(scales.found(independent=False), "the batch", about.scales, FITTED)
        padding = about.anatomy.padding if about.anatomy else None
        if padding and about.length and (length := padding.real(batch).shape[1]) != about.length:
            raise BadInput(
                f"The model's logits change with the amount of padding. Pad the batch to "
                f"{about.length} tokens, as {FITTED} was, and not to {length}."
            )
        return batch

    def preprocessed(self, values: Any) -> Any:
        return self._module.fed(values)


class OutputsFeed(Feed):
    """A classifier's outputs, from any framework."""

    def __init__(
        self, about: GivenClassifier, classes: int, model: Model, device: torch.device
    ) -> None:
        super().__init__(device)
        self._about, self._classes, self._head = about, classes, getattr(model, "head", None)

    def batches(self, inputs: Any, size: int | None) -> Iterator[Arrived]:
        if not isinstance(inputs, Outputs):
            raise BadInput("This detector takes uqbench.Outputs(features, logits).")
        form = self._about.form or ("probabilities" if self._about.probabilities else None)
        head, (width,) = self._head if inputs.logits is None else None, self._about.shape
        rows, layout, _ = laid_out(
            inputs, head, "The batch", never_by_chance=form not in NORMALISED
        )
        if (layout.width, layout.classes) != (width, self._classes):
            raise BadInput(
                f"The detector takes {width} features and {self._classes} logits, "
                f"not {layout.width} and {layout.classes}."
            )
        form = form or ("logits" if layout.form == "probabilities" else None)
        # A few rows cannot show that they came through a sigmoid.
        if form and (form, layout.form) != ("values from 0 to 1", "logits"):
            layout.require_like("The batch", replace(layout, form=form, certain=True), FITTED)
        return _nameless(torch.tensor(rows), size or 1024)

    def preprocessed(self, values: Any) -> Any:
        return values.to(self.device)


def given_feed(
    about: GivenClassifier,
    module: GivenModule | None,
    classes: int,
    model: Model,
    device: torch.device,
) -> Feed:
    return ModuleFeed(module, about) if module else OutputsFeed(about, classes, model, device)
