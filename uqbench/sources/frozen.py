"""Heads that are fitted to the features of a frozen, pretrained backbone."""

import time
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from uqbench.experiment.configured import ConfiguredMethod
from uqbench.experiment.prepared import Prepared
from uqbench.experiment.schema import options_on
from uqbench.inputs.rows.kind import Rows
from uqbench.inputs.stored_split import StoredSplit
from uqbench.inputs.subset import Subset
from uqbench.interface.model import Classifier, Model
from uqbench.sources import logistic
from uqbench.sources.cross_fitting import ENOUGH_HELD_OUT, cross_fitted, pooled
from uqbench.sources.reassembled import Reassembled
from uqbench.sources.short_features import LEAST_SCALE, as_if_longer
from uqbench.sources.source import Source
from uqbench.sources.stored import WEIGHTS, StoredNetworks
from uqbench.sources.trained import Encoder, Trained
from uqbench.sources.unstored import Unstored
from uqbench.store.cache import Entry
from uqbench.store.files import digest, file_digest
from uqbench.store.tensors import load_state, save_state
from uqbench.training.devices import scoring_device
from uqbench.training.loop import History
from uqbench.training.randomness import derive_seed

NOTE = (
    "The pretrained backbone is frozen, and only heads train on its features. So DUQ's gradient "
    "penalty is taken with respect to those features, and cannot keep the backbone sensitive to "
    "the input. An ensemble's members share the backbone, so they differ less than usual."
)
SOLVED = (
    "The classifier's head is a logistic regression, which no seed changes on the same labels. "
    "An ensemble's other members weigh the training inputs at random."
)
_SOLVER = file_digest(Path(logistic.__file__))


class Frozen(Trained):
    @classmethod
    def serves(cls, prepared: Prepared) -> bool:
        return prepared.network.frozen

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.architecture = self.architecture.model_copy(update={"frozen_width": self.width})
        self._seconds: dict[str, float] = {}
        self._wholes: dict[int, Source] = {}
        self._sides = [
            self.prepared.splits[name]
            for name in ("validation", "train")
            if name in self.prepared.splits
        ]
        self._pooled = pooled(self._sides)

    @property
    def deviation(self) -> tuple[float, ...]:
        return (1.0,) * self.width

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.width,)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"notes": [NOTE, SOLVED] if self._solves else [NOTE]}

    def default_options(self) -> dict[str, dict[str, Any]]:
        own_data = self.prepared.readers[0].is_users_own
        return (options_on("frozen features") if own_data else {}) | super().default_options()

    def obstacle(self, label: str, configured: ConfiguredMethod) -> str | None:
        if configured.host and "layers" in configured.needs(self.registry):
            return f"It reads the backbone's layers, and {configured.host.method} has only a head."
        return super().obstacle(label, configured)

    def serving(self, configured: ConfiguredMethod) -> Source:
        """A validation split too small for a threshold is better fitted on, with cross-fitting."""
        needs = configured.needs(self.registry)
        if "layers" in needs:
            return self._reassembled
        validation = self.prepared.splits.get("validation")
        small = validation is not None and validation.unit_count < ENOUGH_HELD_OUT
        used = "validation" in needs or self.stops_early(configured)
        if self.prepared.spec.validation_apart or used or not small:
            return self
        # Gradient descent takes far longer, so it holds out two folds at a time.
        together = 1 if self._solved(configured.trained) else 2
        if together not in self._wholes:
            self._wholes[together] = cross_fitted(self, self._pooled, together)
        return self._wholes[together]

    @cached_property
    def _reassembled(self) -> Reassembled:
        return Reassembled(self, self._weights)

    def on_part(self, prepared: Prepared, configured: ConfiguredMethod) -> Source:
        layered = "layers" in configured.needs(self.registry)
        return Unstored(self._reassembled if layered else self, prepared)

    def _on(self, part: Prepared, names: list[str]) -> Self:
        other = super()._on(part, names)
        other._sides = [part.splits["train"]]
        return other

    def key(self, configured: ConfiguredMethod, seed: int, member: int) -> str:
        if not self._solved(configured.trained):
            goes_on = self._solves and "classifier" in configured.needs(self.registry)
            return digest(super().key(configured, seed, member), goes_on and _SOLVER, LEAST_SCALE)
        data = self.architecture.classes, self.prepared.splits["train"].digest
        return digest(self.identity, _SOLVER, data, member and (seed, member))

    def encoder(self) -> dict[str, str]:
        return {self.identity: self._weights().files[WEIGHTS]}

    def encoding_seconds(self, subset: Subset) -> float:
        self.split(subset)
        return self._seconds[subset.digest]

    @property
    def _solves(self) -> bool:
        """A recipe that the user gave is one for gradient descent, and is followed."""
        spec, count = self.prepared.spec, sum(map(len, self._sides))
        small = count * self.width * self.architecture.classes <= logistic.MOST_PRODUCTS
        return small and not (spec.epochs or spec.recipe.keys() - {"max_steps"})

    def _solved(self, configured: ConfiguredMethod) -> bool:
        plain = "training" not in configured.create(self.registry).needs and not configured.recipe
        return plain and self._solves

    def _train(
        self,
        configured: ConfiguredMethod,
        seed: int,
        member: int,
        checkpoint: Path | None,
        title: str,
    ) -> tuple[Model, History]:
        if not self._solved(configured):
            brief = self.prepared.splits["train"].data_digest == self._pooled.data_digest
            trainer = self.trainer(configured, seed, member)
            validation = self.split(self._watched) if self._watched else None
            # One that goes on from a trained classifier has weights of the right size already.
            fresh = "classifier" not in configured.needs(self.registry)
            with as_if_longer(trainer.model, trainer.train) if fresh else nullcontext():
                return trainer.model, trainer.run(validation, None if brief else checkpoint, title)
        train = self.split(self.prepared.splits["train"], scoring_device(self.device))
        started, weights = time.monotonic(), torch.ones(len(train))
        if member:  # the Bayesian bootstrap, since the solution does not depend on where it starts
            generator = torch.Generator().manual_seed(derive_seed(seed, member))
            weights.exponential_(generator=generator)
        model = Classifier(self.architecture.backbone(), self.architecture.classes)
        logistic.solve(model.head, *train.take(torch.arange(len(train))), weights.to(train.device))
        return model, History(seconds=time.monotonic() - started)

    def _weights(self) -> Entry:
        def build(folder: Path) -> dict[str, Any]:
            backbone = self.architecture.network(pretrained=True)
            save_state(folder / WEIGHTS, dict(backbone.state_dict()))
            return {"title": f"{self.prepared.name}: frozen {self.architecture.name}"}

        with torch.random.fork_rng(devices=[]):
            return self.cache.obtain("networks", self.identity, build)

    def _split(self, subset: Subset, device: torch.device) -> StoredSplit:
        def load(inputs: Subset) -> tuple[Model, StoredSplit]:
            backbone = self.architecture.network()
            backbone.load_state_dict(load_state(self._weights().folder / WEIGHTS))
            split = StoredNetworks._split(self, inputs, self.device)
            return Encoder(backbone).to(self.device), split

        if subset.data_digest == self._pooled.data_digest:
            sides = [self.split(side, device) for side in self._sides]
            both = torch.cat([side.take(torch.arange(len(side)))[0] for side in sides])
            features = both.cpu().numpy()[subset.rows]
            seconds = sum(self._seconds[side.digest] for side in self._sides)
            self._seconds[subset.digest] = seconds * len(subset) / len(both)
        else:
            with torch.random.fork_rng(devices=[]):
                outputs, self._seconds[subset.digest] = self._pass({}, subset, load)
            features = outputs.features.cpu().numpy()
        unscaled = Rows(mean=(0.0,) * self.width, deviation=self.deviation)
        return StoredSplit(features, np.arange(len(features)), subset.labels, unscaled, device)
