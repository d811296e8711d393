"""Classifiers that a Python caller hands over, one for each seed, with data to match.

Nothing can tell that a living module or data set is the same as an earlier one. So each set is read
once, through all the modules, and what they give is kept only as long as this source.
"""

import hashlib
import sys
import time
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from uqbench.experiment.configured import ConfiguredMethod
from uqbench.inputs.subset import Subset
from uqbench.inputs.tensors.torch_datasets import TorchData
from uqbench.interface.dataset import Data
from uqbench.interface.model import Model, Outputs
from uqbench.interface.split import Split
from uqbench.messages.errors import BadInput, Unmet
from uqbench.messages.progress import Progress, duration, say
from uqbench.networks.given_modules import GivenModule
from uqbench.networks.heads import Anatomy
from uqbench.sources.arrays import HandedSplit, as_outputs
from uqbench.sources.source import Network, Source
from uqbench.store.files import digest
from uqbench.store.mapped import Pile
from uqbench.training.devices import scoring_device
from uqbench.training.inference import evaluating, on_host

NO_FEATURES = "It needs features, and the model's were not found. Name its last layer with `head`."


@dataclass
class Passed:
    """What one module gave for one set."""

    features: Pile = field(default_factory=Pile)
    logits: Pile = field(default_factory=Pile)
    seconds: float = 0


def _hashes(inputs: Any) -> bytes:
    """Each input's hash stands for it, to find duplicates and to tell runs apart."""
    rows = [leaf.detach().cpu().reshape(len(leaf), -1).contiguous() for leaf in tree_leaves(inputs)]
    joined = torch.cat([each.view(torch.uint8) for each in rows], dim=1).numpy()
    return b"".join(hashlib.sha256(row.data).digest() for row in joined)


class Passes:
    def __init__(
        self, modules: list[GivenModule], first: TorchData, head: str | nn.Module | None
    ) -> None:
        self.modules, self.first = modules, first
        self.anatomies = [module.examine(first.first, head) for module in modules]
        if len(counts := {anatomy.classes for anatomy in self.anatomies}) > 1:
            raise BadInput(f"The models differ in their number of classes: {sorted(counts)}.")
        if len({module.weights for module in modules}) < len(modules):
            raise BadInput("Two of the models have the same weights, so they are one seed.")
        self.classes = counts.pop()
        self.sets: dict[str, tuple[TorchData, list[Passed]]] = {}
        self._fitting = sys.maxsize

    def read(self, handed: TorchData) -> tuple[Data, np.ndarray | None]:
        """Run the modules over a set. Gives what stands for its inputs, and any labels."""
        models = [
            module.model(own) for module, own in zip(self.modules, self.anatomies, strict=True)
        ]
        passes, labels, count = [Passed() for _ in models], [], 0
        hashes, began = bytearray(), time.perf_counter()
        with evaluating(*models), Progress(handed.name, handed.count or 0) as progress:
            for inputs, own in handed.batches():
                hashes += _hashes(inputs)
                for seed, (model, passed) in enumerate(zip(models, passes, strict=True)):
                    started = time.perf_counter()
                    outputs = self._through(model, seed, inputs, None if count else handed.name)
                    passed.seconds += time.perf_counter() - started
                    passed.features.append(outputs.features)
                    passed.logits.append(outputs.logits)
                    if not (valid := outputs.logits.isfinite().all(dim=1)).all():
                        at = count + int(valid.int().argmin())
                        raise BadInput(
                            f"The logits for input {at} of {handed.name} are not finite."
                        )
                labels.append(own)
                count += len(valid)
                progress.advance(len(valid))
        say(f"{handed.name}: {count:,} inputs in {duration(time.perf_counter() - began)}")
        data = Data(np.frombuffer(hashes, np.uint8).reshape(count, -1))
        self.sets[data.inputs_digest()] = handed, passes
        known = [each.cpu().double().numpy() for each in labels if each is not None]
        return data, np.concatenate(known) if len(known) == len(labels) else None

    def _through(self, model: Model, seed: int, inputs: Any, first_of: str | None) -> Outputs:
        """On the CPU. A batch is halved if memory runs out. A set's first one confirms the head."""
        module, count = self.modules[seed], len(tree_leaves(inputs)[0])
        if count <= self._fitting:
            try:
                outputs = model(module.fed(inputs))
                if first_of and outputs.logits.isfinite().all():
                    module.confirm(self.anatomies[seed], inputs, outputs.logits, first_of)
                copied = on_host(outputs)
                return Outputs(copied.features.clone(), copied.logits)
            except torch.OutOfMemoryError:
                if count == 1:
                    raise
                self._fitting = count // 2
        halves = slice(count // 2), slice(count // 2, None)
        parts = [
            self._through(model, seed, tree_map(itemgetter(half), inputs), first_of)
            for half in halves
        ]
        return Outputs(torch.cat([x.features for x in parts]), torch.cat([x.logits for x in parts]))


class Modules(Source):
    def __init__(self, passes: Passes, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.passes, self.seeds = passes, len(passes.modules)
        self.lacks["training"] = (
            "It trains networks of its own, and here nothing is trained. uqbench.run trains your "
            'architecture, given as backbone="file.py:name".'
        )
        if not all(anatomy.linear for anatomy in passes.anatomies):
            self.lacks["last_layer"] = (
                "It needs a linear last layer, and the logits do not come straight from one."
            )
        first = passes.first.first
        if not (isinstance(first, Tensor) and first.is_floating_point()):
            self.lacks["inputs"] = "It moves each input a little, which takes one tensor of floats."

    @property
    def deviation(self) -> tuple[float, ...]:
        return tuple(self.prepared.spec.deviation or [1.0] * next(iter(self.shape), 1))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.passes.first.shape

    @property
    def module(self) -> tuple[GivenModule, Anatomy]:
        return self.passes.modules[0], self.passes.anatomies[0]

    def key(self, configured: ConfiguredMethod, seed: int, member: int) -> str:
        return digest(self.passes.modules[self.position(configured, seed, member)].weights)

    def network(
        self, configured: ConfiguredMethod, seed: int, member: int, label: str = ""
    ) -> Network:
        at = self.position(configured, seed, member)
        module, anatomy = self.passes.modules[at], self.passes.anatomies[at]
        device = scoring_device(self.device)

        def outputs(subset: Subset) -> tuple[Outputs, float]:
            passed = self.passes.sets[subset.data_digest][1][at]
            features, logits = passed.features.whole(), passed.logits.whole()
            return as_outputs(features, logits, NO_FEATURES), passed.seconds

        return Network(lambda builder: module.model(anatomy).to(device), outputs)

    def split(self, subset: Subset, device: torch.device | None = None) -> Split:
        handed, fed = self.passes.sets[subset.data_digest][0], self.passes.modules[0].fed

        def inputs(rows: list[int]) -> Tensor:
            taken = handed.take(rows)
            if handed.indices is None and _hashes(taken) != subset.data.inputs[rows].tobytes():
                raise Unmet(f"It reads {handed.name} again, which then gives other inputs.")
            return fed(taken)

        return HandedSplit(subset, handed.shape, device or self.device, inputs)

    def describe(self) -> dict[str, Any]:
        modules = self.passes.modules
        notes = ["The classifier was not trained here.", *map(str, self.passes.anatomies)]
        return {
            "backbone": ", ".join(dict.fromkeys(module.name for module in modules)),
            "notes": list(dict.fromkeys(notes)),
            "classifiers": {seed: module.weights for seed, module in enumerate(modules)},
        }
