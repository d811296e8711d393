"""Networks that are trained on a part of the training split, and held in memory only.

There are too many of them, each with its pass over the rest of the split, for the cache to keep.
"""

from functools import cache
from typing import Any

import numpy as np
import torch

from uqbench.experiment.configured import ConfiguredMethod
from uqbench.experiment.prepared import Prepared
from uqbench.inputs.stored_split import StoredSplit
from uqbench.inputs.subset import Subset
from uqbench.interface.method import Method
from uqbench.interface.model import Model, Outputs
from uqbench.networks.architecture import Architecture
from uqbench.plugins.saved import trained_model
from uqbench.sources.source import Network, Source
from uqbench.sources.stored import StoredNetworks
from uqbench.store.files import digest
from uqbench.training.devices import scoring_device
from uqbench.training.inference import forward
from uqbench.training.randomness import derive_seed


class Unstored(Source):
    architecture: Architecture

    def __init__(self, whole: StoredNetworks, prepared: Prepared) -> None:
        """`prepared` has parts of the whole's splits, and the classes that occur in them."""
        super().__init__(prepared, whole.registry, whole.cache, whole.device)
        self._whole = whole
        self.architecture = whole.architecture.model_copy(update={"classes": len(prepared.classes)})
        self._networks: dict[str, dict[str, Any]] = {}
        self._splits: dict[tuple[str, torch.device], StoredSplit] = {}

    @property
    def deviation(self) -> tuple[float, ...]:
        return self._whole.deviation

    @property
    def shape(self) -> tuple[int, ...]:
        return self._whole.shape

    def describe(self) -> dict[str, Any]:
        return self._whole.describe()

    def key(self, configured: ConfiguredMethod, seed: int, member: int) -> str:
        whole, train = self._whole, self.prepared.splits["train"]
        return digest(whole.key(configured, seed, member), whole.identity_of_parts, train.digest)

    def split(self, subset: Subset, device: torch.device | None = None) -> StoredSplit:
        device = device or self.device
        if (subset.digest, device) not in self._splits:
            self._splits[subset.digest, device] = self._whole.part_of_a_split(subset, device)
        return self._splits[subset.digest, device]

    def network(
        self, configured: ConfiguredMethod, seed: int, member: int, label: str = ""
    ) -> Network:
        if (key := self.key(configured, seed, member)) not in self._networks:
            # From the same first weights, a network's blind spots would last from part to part.
            own = derive_seed(seed, len(self.prepared.splits["train"]))
            trained = self._whole.weights_on(self.prepared, configured.trained, own, member)
            self._networks[key] = trained
        device = scoring_device(self.device)

        def model(builder: Method) -> Model:
            return trained_model(builder, self.architecture, self._networks[key], device)

        untouched = cache(lambda: model(configured.trained.create(self.registry)))
        passes: dict[str, Outputs] = {}

        def outputs(subset: Subset) -> tuple[Outputs, None]:
            if subset.digest not in passes:
                passes[subset.digest] = self.passed(untouched(), subset, device)
            return passes[subset.digest], None

        return Network(model, outputs)

    def passed(self, model: Model, subset: Subset, device: torch.device) -> Outputs:
        """What the model gives for the subset, on the CPU."""
        title = f"{self.prepared.name}: a pass over {len(subset)} inputs of {subset.name}"
        raw = self.architecture.frozen_width is None
        if (order := self._whole.passing_order(subset, raw)) is None:
            return forward(model, self.split(subset, device), title)
        outputs = forward(model, self.split(subset.where(order), device), title)
        return outputs.take(torch.from_numpy(np.argsort(order)))
