"""A caller's data, read through the caller's modules, of which there is one for each seed.

Nothing can tell that a living module or data set is the same as an earlier one. So each set is read
once, through all the modules, and what they give is kept only as long as the run.
"""

import hashlib
import time
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from uqbench.fast import fast_path
from uqbench.inputs.objects import ObjectReader
from uqbench.inputs.reader import Reader
from uqbench.inputs.subset import Subset
from uqbench.inputs.tables import some
from uqbench.inputs.tensors.kind import Tensors, sketched
from uqbench.inputs.tensors.scales import Scales, require_one_scale
from uqbench.inputs.tensors.torch_datasets import TorchData, count_of, rows_of
from uqbench.interface.dataset import Data
from uqbench.interface.model import Outputs
from uqbench.interface.split import BatchLimit
from uqbench.messages.errors import BadInput, Unmet
from uqbench.messages.progress import Progress, duration, say
from uqbench.networks.agreement import confirm
from uqbench.networks.calling import at_least_two, call
from uqbench.networks.given_modules import GivenModule
from uqbench.networks.heads import Anatomy
from uqbench.networks.padding import sees_padding
from uqbench.store.mapped import Pile
from uqbench.training.inference import evaluating, on_host
from uqbench.training.passes import QuickPass


@dataclass
class Passed:
    """What one module gave for one set."""

    features: Pile = field(default_factory=Pile)
    logits: Pile = field(default_factory=Pile)
    seconds: float = 0


def _hashes(inputs: Any) -> bytes:
    """Each input's hash stands for it, to find duplicates and to tell runs apart."""
    rows = [leaf.detach().cpu().reshape(len(leaf), -1).contiguous() for leaf in tree_leaves(inputs)]
    parts = [each.view(torch.uint8).numpy() for each in rows]
    joined = np.hstack(parts) if parts[1:] else parts[0]
    return b"".join(hashlib.sha256(row.data).digest() for row in joined)


def _hashes_without_padding(inputs: Any, real: Tensor) -> bytes:
    """By these, a sequence is the same in any batch. `real` is (batch, tokens)."""
    leaves = [(x.cpu(), x.shape[:2] == real.shape) for x in tree_leaves(inputs)]
    return b"".join(
        _hashes([x[at, kept][None] if padded else x[at][None] for x, padded in leaves])
        for at, kept in enumerate(real.cpu())
    )


class Passes:
    def __init__(self, models: Sequence[Any], head: Any, device: torch.device) -> None:
        if not models:
            raise BadInput("The list of models is empty.")
        self.modules, self._head = [GivenModule(each, device) for each in models], head
        if len({module.weights for module in self.modules}) < len(models):
            raise BadInput("Two of the models have the same weights, so they are one seed.")
        self.anatomies: list[Anatomy] = []
        self.sets: dict[str, tuple[TorchData, list[Passed]]] = {}
        """By the digest of their data."""
        self._parts: dict[str, list[Passed]] = {}
        self._limit = BatchLimit()

    def classes(self, data: TorchData) -> int:
        """The first set that comes shows where each module's head is."""
        if not self.anatomies:
            with evaluating():
                self.anatomies = [x.examine(data.first, self._head) for x in self.modules]
        if len(counts := {anatomy.classes for anatomy in self.anatomies}) > 1:
            raise BadInput(f"The models differ in their number of classes: {sorted(counts)}.")
        return counts.pop()

    def read(
        self, data: TorchData, through: bool = True, see: Callable[[Any], None] | None = None
    ) -> tuple[Data, np.ndarray | None]:
        """Gives what stands for its inputs, and any labels. `through` runs the modules on them.

        `see` is shown each batch.
        """
        pairs = zip(self.modules, self.anatomies, strict=True)
        with evaluating():
            models = [module.model(anatomy) for module, anatomy in pairs if through]
        passes, labels, count = [Passed() for _ in models], [], 0
        hashes, began = bytearray(), time.perf_counter()
        quick = [QuickPass(model, data.count) for model in models]
        with evaluating(), Progress(data.name, data.count or 0) as progress:
            for inputs, own in data.batches():
                hashes += _hashes(inputs)
                if see:
                    see(inputs)
                for seed, (model, passed) in enumerate(zip(quick, passes, strict=True)):
                    started = time.perf_counter()
                    work = partial(self._outputs, model, seed, inputs, count, data.name)
                    for outputs in self._limit.map(work, count_of(inputs)):
                        passed.features.append(outputs.features.clone())
                        passed.logits.append(outputs.logits)
                    passed.seconds += time.perf_counter() - started
                labels.append(own)
                count += count_of(inputs)
                progress.advance(count_of(inputs))
        say(f"{data.name}: {count:,} inputs in {duration(time.perf_counter() - began)}")
        stored = Data(np.frombuffer(hashes, np.uint8).reshape(count, -1))
        if through or stored.inputs_digest() not in self.sets:
            self.sets[stored.inputs_digest()] = data, passes
        known = [each.cpu().double().numpy() for each in labels if each is not None]
        return stored, np.concatenate(known) if len(known) == len(labels) else None

    def over(self, subset: Subset) -> list[Passed]:
        """The modules run now, on this part of a set that was read without them."""
        if subset.digest not in self._parts:
            part = copy(self.sets[subset.data_digest][0])
            assert part.indices is not None
            part.indices = [part.indices[row] for row in subset.rows.tolist()]
            self._parts[subset.digest] = self.sets[self.read(part)[0].inputs_digest()][1]
        return self._parts[subset.digest]

    def inputs(self, subset: Subset, positions: np.ndarray) -> Any:
        """Read again, as the modules take them."""
        data, rows = self.sets[subset.data_digest][0], subset.rows[positions].tolist()
        taken = data.take(rows)
        if data.indices is None and _hashes(taken) != subset.data.inputs[rows].tobytes():
            raise Unmet(f"It reads {data.name} again, which then gives other inputs.")
        return self.modules[0].fed(taken)

    def _outputs(
        self, model: QuickPass, seed: int, batch: Any, before: int, name: str, rows: slice
    ) -> Outputs:
        """On the CPU. A set's first batch confirms the head."""
        module, inputs = self.modules[seed], rows_of(batch, rows)
        with module.taking(inputs, name):
            outputs = on_host(made := model(partial(module.fed, inputs)))
        if not (valid := outputs.logits.isfinite().all(dim=1)).all():
            at = before + rows.start + int(valid.int().argmin())
            raise BadInput(f"The logits for input {at} of {name} are not finite.")
        if not before:
            with fast_path(module.whole):
                confirm(module.whole, self.anatomies[seed], module.fed(inputs), made.logits, name)
        return outputs


class ModuleReader(ObjectReader):
    unplaced: Sequence[str] = ()
    """The names of its classes, if they are too few and nothing tells which logits they are."""

    def __init__(self, passes: Passes, given: Any, title: str, through: bool, trial: bool) -> None:
        self.passes, self._through, self._trial = passes, through, trial
        self.data = passes.modules[0].reads(given, title)
        super().__init__(Tensors, title, passes.classes(self.data), [])
        self.scales = Scales()
        self.lengths: set[int] = set()
        """Of its batches of sequences, with their padding."""
        self._padded: Any = None
        self._tried = False
        self._sketches: list[np.ndarray] = []
        self._unpadded = bytearray()

    @property
    def holds_floats(self) -> bool:
        """Whether each input is one tensor of them."""
        return isinstance(self.data.first, Tensor) and self.data.first.is_floating_point()

    def native_shape(self) -> tuple[int, ...]:
        return self.data.shape

    def require_like(self, other: Reader) -> None:
        """A network that pools would take images of another size without a word."""
        ours, theirs = self.native_shape(), other.native_shape()
        if len(theirs) == 3 and ours != theirs:
            raise BadInput(
                f"The inputs of {self.title} have the shape {ours}, and those of {other.name} "
                f"{theirs}. Give every set the same preprocessing, or the size alone would "
                "tell them apart."
            )
        if theirs and not ours:
            raise BadInput(f"The inputs of {self.title} are of another kind than {other.name}'s.")
        if not self._tried:  # now, and not after a long pass over another set
            module, self._tried = self.passes.modules[0], True
            with evaluating(), module.taking(self.data.first, self.title):
                call(module.whole, module.fed(at_least_two(self.data.first)))
        assert isinstance(other, ModuleReader)
        if other is not self:
            require_one_scale(self.scales.found(), self.title, other.scales.found(), other.title)
        lengths = sorted(self.lengths | other.lengths)
        if lengths[1:] and (self.padding_counts or other.padding_counts):
            raise BadInput(
                "The model's logits change with the amount of padding, and the inputs are padded "
                f"to lengths from {lengths[0]} to {lengths[-1]}, which alone would tell them "
                "apart. Pad every set to one length, or give the model a mask that it uses."
            )

    @property
    def padding_counts(self) -> bool:
        """Whether the logits change with it, as far as the inputs that were read can show."""
        module, anatomy = self.passes.modules[0], self.passes.anatomies[0]
        if self._padded is None or anatomy.padding is None:
            return False
        with evaluating():
            inputs = module.fed(self._padded)
            return bool(sees_padding(module.whole, anatomy, anatomy.padding, inputs))

    def read(self) -> tuple[Data, np.ndarray | None]:
        # A trial needs only a part, which it can fetch later unless the set is a stream.
        later = self._trial and self.data.count is not None and not self.unplaced
        stored, labels = self.passes.read(self.data, self._through and not later, self._see)
        if self.unplaced and self._through and labels is not None and labels.ndim == 1:
            self._require_placed(self.passes.sets[stored.inputs_digest()][1][0], labels)
        even = len({each.shape[1] for each in self._sketches}) == 1
        sketches = np.vstack(self._sketches) if even else None
        hashes = np.frombuffer(self._unpadded, "u1").reshape(-1, 32) if self._unpadded else None
        self._sketches = []
        return replace(stored, hashes=hashes, sketches=sketches), labels

    def _see(self, inputs: Any) -> None:
        self.scales.add(inputs)
        if padding := self.passes.anatomies[0].padding:
            with self.passes.modules[0].taking(inputs, self.title):
                real = padding.real(inputs)
            self.lengths.add(real.shape[1])
            if self._padded is None and not real.all():
                self._padded = inputs
            self._unpadded += _hashes_without_padding(inputs, real)
        else:
            self._sketches.append(sketched(inputs))

    def _require_placed(self, passed: Passed, labels: np.ndarray) -> None:
        """After a missing folder every label is too low, so the last class is predicted beyond."""
        count = len(self.unplaced)
        predicted = passed.logits.whole().argmax(dim=1).numpy()[labels == count - 1]
        if len(predicted) and (predicted >= count).mean() > 0.5:
            raise BadInput(
                f"The model has {self.logits} logits, and {self.title} only the classes "
                f"{some(list(self.unplaced))}, which are not the first {count}. Pass `classes`, "
                "all the names in the order of the logits."
            )

    def points(self, subset: Subset) -> np.ndarray | None:
        if not (self.holds_floats and self.native_shape() == (2,)):
            return None
        return self.passes.inputs(subset, np.arange(len(subset))).float().cpu().numpy()

    def at_points(self, points: np.ndarray) -> Data:
        return self.passes.read(self.passes.modules[0].reads(points, "the map"))[0]
