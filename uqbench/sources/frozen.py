"""Heads that are fitted to the features of a frozen, pretrained backbone."""

import time
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqbench.experiment.configured import ConfiguredMethod
from uqbench.inputs.subset import Subset
from uqbench.interface.dataset import Data
from uqbench.interface.model import Backbone, Classifier, Model, Outputs
from uqbench.interface.preprocessing import Preprocessing
from uqbench.interface.split import Split
from uqbench.sources import logistic
from uqbench.sources.reassembled import Reassembled
from uqbench.sources.source import Source
from uqbench.sources.stored import WEIGHTS, StoredNetworks
from uqbench.sources.trained import Trained
from uqbench.store.cache import Entry
from uqbench.store.files import digest, file_digest
from uqbench.store.tensors import load_state, save_state
from uqbench.training.devices import scoring_device
from uqbench.training.loop import History
from uqbench.training.randomness import derive_seed

FOLDS = 10
ENOUGH_HELD_OUT = 600
"""With this many scores, the share that a threshold for 95% keeps has a deviation under 0.01."""
NOTE = (
    "The pretrained backbone is frozen, and only heads train on its features. So DUQ's gradient "
    "penalty is taken with respect to those features, and cannot keep the backbone sensitive to "
    "the image. An ensemble's members share the backbone, so they differ less than usual."
)
SOLVED = (
    "The classifier's head is a logistic regression, which is the same for every seed. An "
    "ensemble's other members weigh the training inputs at random."
)
_SOLVER = file_digest(Path(logistic.__file__))


class Encoder(Model):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, inputs: Tensor) -> Outputs:
        features = self.backbone(inputs)
        return Outputs(features, features[:, :0])


class Frozen(Trained):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.architecture = self.architecture.model_copy(update={"frozen_width": self.width})
        self._seconds: dict[str, float] = {}
        self._folds: list[Source] = []
        self._wholes: dict[int, Source] = {}
        self._sides = [
            self.prepared.splits[name]
            for name in ("validation", "train")
            if name in self.prepared.splits
        ]
        self._pooled = digest([side.digest for side in self._sides])

    @property
    def deviation(self) -> tuple[float, ...]:
        return (1.0,) * self.width

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.width,)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"notes": [NOTE, SOLVED] if self._solves else [NOTE]}

    def serving(self, configured: ConfiguredMethod) -> Source:
        """A validation split too small for a threshold is better fitted on, with cross-fitting."""
        needs = configured.needs(self.registry)
        if "layers" in needs:
            return self._reassembled
        validation = self.prepared.splits.get("validation")
        small = validation is not None and len(validation) < ENOUGH_HELD_OUT
        if self.prepared.spec.validation_apart or "validation" in needs or not small:
            return self
        # Gradient descent takes far longer, so it holds out two folds at a time.
        together = 1 if self._solved(configured.trained) else 2
        if together not in self._wholes:
            self._wholes[together] = self._whole(together)
        return self._wholes[together]

    @cached_property
    def _reassembled(self) -> Source:
        return Reassembled(self, self._weights)

    @property
    def folds(self) -> list[Source]:
        return self._folds or [self]

    def key(self, configured: ConfiguredMethod, seed: int, member: int) -> str:
        if not self._solved(configured.trained):
            goes_on = self._solves and "classifier" in configured.needs(self.registry)
            return digest(super().key(configured, seed, member), goes_on and _SOLVER)
        data = self.architecture.classes, self.prepared.splits["train"].digest
        return digest(self.identity, _SOLVER, data, member and (seed, member))

    def encoder(self) -> dict[str, str]:
        return {self.identity: self._weights().files[WEIGHTS]}

    def encoding_seconds(self, subset: Subset) -> float:
        self.split(subset)
        return self._seconds[subset.digest]

    def _whole(self, together: int) -> "Frozen":
        """Fitted on both splits. Its folds hold out enough of their inputs to set a threshold."""
        labels = np.concatenate([side.labels for side in self._sides])
        groups = [group for side in self._sides for group in side.groups or ()]
        positions = np.arange(len(labels))
        data = Data(positions[:, None], groups=groups if len(groups) == len(labels) else None)
        pool = Subset(self._sides[0].name, data, positions, labels, self._pooled)
        folds: list[Subset] = []
        for fold in pool.folds(FOLDS):
            folds += [fold] if sum(map(len, folds)) < ENOUGH_HELD_OUT else []
        if together > 1:
            joined = [
                pool.where(np.concatenate([fold.rows for fold in folds[at : at + together]]))
                for at in range(0, len(folds), together)
            ]
            if all({*pool.without(each).labels} == {*labels} for each in joined):
                folds = joined
        if not folds:
            return self
        whole = self._on(pool, pool.where(np.concatenate([fold.rows for fold in folds])))
        whole._folds = [self._on(pool.without(fold), fold) for fold in folds]
        return whole

    def _on(self, train: Subset, validation: Subset) -> "Frozen":
        other, splits = copy(self), {"train": train, "validation": validation}
        other.prepared = replace(self.prepared, splits=self.prepared.splits | splits)
        other.recipe = self.recipe
        return other

    @property
    def _watched(self) -> Subset | None:
        return None if self._folds else super()._watched

    @cached_property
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
            brief = self.prepared.splits["train"].data_digest == self._pooled
            return super()._train(configured, seed, member, None if brief else checkpoint, title)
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

    def _split(self, subset: Subset, device: torch.device) -> Split:
        def load() -> tuple[Model, Split]:
            backbone = self.architecture.network()
            backbone.load_state_dict(load_state(self._weights().folder / WEIGHTS))
            images = StoredNetworks._split(self, subset, self.device)
            return Encoder(backbone).to(self.device), images

        if subset.data_digest == self._pooled:
            sides = [self.split(side, device) for side in self._sides]
            pooled = torch.cat([side.take(torch.arange(len(side)))[0] for side in sides])
            features = pooled.cpu().numpy()[subset.rows]
            seconds = sum(self._seconds[side.digest] for side in self._sides)
            self._seconds[subset.digest] = seconds * len(subset) / len(pooled)
        else:
            with torch.random.fork_rng(devices=[]):
                outputs, self._seconds[subset.digest] = self._pass({}, subset, load)
            features = outputs.features.cpu().numpy()
        unscaled = Preprocessing(geometry=None, mean=(0.0,) * self.width, deviation=self.deviation)
        return Split(features, np.arange(len(features)), subset.labels, unscaled, device)
