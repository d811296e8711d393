"""A benchmark's trained networks and their outputs, each made once and then read from the cache."""

import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqbench.cache import CHECKPOINT, Cache, Entry
from uqbench.data.prepared import Prepared
from uqbench.data.preprocessing import Preprocessing
from uqbench.data.split import Split
from uqbench.data.subset import Subset
from uqbench.devices import scoring_device, synchronize
from uqbench.inference import evaluating, forward
from uqbench.jobs.contenders import Contender
from uqbench.method import Method
from uqbench.model import Backbone, Classifier, Model, Outputs
from uqbench.plugins import Registry
from uqbench.randomness import derive_seed, seed_everything
from uqbench.saving import load_state, save_state
from uqbench.sources import TRAINING_SOURCE
from uqbench.storage import digest
from uqbench.training import Trainer

WEIGHTS = "weights.safetensors"
OUTPUTS = "outputs.safetensors"
PRECISION = "float32"


class Encoder(Model):
    """A frozen backbone."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, inputs: Tensor) -> Outputs:
        features = self.backbone(inputs)
        return Outputs(features, features[:, :0])


class Networks:
    def __init__(
        self, prepared: Prepared, registry: Registry, cache: Cache, device: torch.device
    ) -> None:
        self.prepared, self.registry, self.cache, self.device = prepared, registry, cache, device
        self._splits: dict[tuple[str, torch.device], Split] = {}

    @cached_property
    def _input_identity(self) -> str:
        """All that decides what the network makes of an input before any training."""
        prepared = self.prepared
        return digest(
            TRAINING_SOURCE,
            prepared.preprocessing.model_dump(),
            prepared.architecture.model_dump(exclude={"classes"}),
            prepared.network_identity,
            self.device.type,
            PRECISION,
        )

    def key(self, contender: Contender, seed: int, member: int) -> str:
        """Of one trained network. No test data enters it."""
        splits = self.prepared.splits
        method = contender.trained.create(self.registry)
        own = None
        if type(method).build is not Method.build or {"auxiliary", "classifier"} & {*method.needs}:
            own = [method.name, self.registry.sources[type(method)].key, method.options]
        return digest(
            self._input_identity,
            self.prepared.architecture.classes,
            [splits[name].digest for name in ("train", "validation") if name in splits],
            splits["auxiliary"].digest if "auxiliary" in method.needs else None,
            contender.trained.full_recipe(self.prepared.recipe).model_dump(),
            self.prepared.recipe.model_dump() if "classifier" in method.needs else None,
            own,
            seed,
            member,
        )

    def obtain(self, contender: Contender, seed: int, member: int, label: str = "") -> Entry:
        """The entry with the network's `WEIGHTS`. Its info has `seconds` and `curves`."""
        contender = contender.trained
        title = f"{self.prepared.name}: training {self.describe(contender, seed, member, label)}"

        def build(folder: Path) -> dict[str, Any]:
            if self.prepared.classifier is not None:
                save_state(folder / WEIGHTS, self.prepared.classifier)
                return {"title": title, "seconds": 0.0, "curves": []}
            method, splits = contender.create(self.registry), self.prepared.splits
            model, earlier_seconds = self._untrained(method, seed, member)
            trainer = Trainer(
                model,
                self.split(splits["train"]),
                contender.full_recipe(self.prepared.recipe),
                derive_seed(seed, member),
                self.split(splits["auxiliary"]) if "auxiliary" in method.needs else None,
            )
            validation = self.split(splits["validation"]) if "validation" in splits else None
            history = trainer.run(validation, folder / CHECKPOINT, title)
            save_state(folder / WEIGHTS, dict(model.state_dict()))
            seconds = earlier_seconds + history.seconds
            return {"title": title, "seconds": seconds, "curves": history.curves}

        return self.cache.obtain("networks", self.key(contender, seed, member), build)

    def describe(self, contender: Contender, seed: int, member: int, label: str = "") -> str:
        """The label tells one method's variants apart. In `knn@duq` the network is DUQ's."""
        method = contender.trained.create(self.registry)
        own = label.rpartition("@")[2] or method.name
        name = "classifier" if type(method).build is Method.build else own
        return f"{name}{f' {member + 1}' if member else ''}, seed {seed}"

    def _untrained(self, method: Method, seed: int, member: int) -> tuple[Model, float]:
        """The model to train, and the seconds that its starting point took to train."""
        architecture = self.prepared.architecture
        start = None
        if "classifier" in method.needs:
            start = self.obtain(self.plain_classifier(), seed, member)
        seed_everything(derive_seed(seed, member, "weights"), self.device)
        backbone = architecture.backbone(self.prepared.pretrained)
        if start is None:
            return method.build(backbone, architecture.classes), 0.0
        classifier = Classifier(backbone, architecture.classes)
        classifier.load_state_dict(load_state(start.folder / WEIGHTS))
        model = method.build(backbone, architecture.classes)
        if (
            isinstance(model, Classifier)
            and model.head.weight.shape == classifier.head.weight.shape
        ):
            model.head.load_state_dict(classifier.head.state_dict())
        return model, start.info["seconds"]

    @staticmethod
    def plain_classifier() -> Contender:
        return Contender(method="", options={}, recipe={})

    @property
    def preprocessing(self) -> Preprocessing:
        """Of the methods' inputs, which behind a frozen encoder are its features as they are."""
        width = self.prepared.architecture.frozen_width
        if width is None:
            return self.prepared.preprocessing
        return Preprocessing(geometry=None, mean=(0.0,) * width, deviation=(1.0,) * width)

    def split(self, subset: Subset, device: torch.device | None = None) -> Split:
        device = device or self.device
        if (subset.digest, device) not in self._splits:
            array, rows = subset.data.inputs, subset.rows
            if encoded := self.encoded(subset):
                array = load_state(encoded.folder / OUTPUTS)["features"].numpy()
                rows = np.arange(len(array))
            split = Split(array, rows, subset.labels, self.preprocessing, device)
            self._splits[subset.digest, device] = split
        return self._splits[subset.digest, device]

    def encoder(self) -> Entry | None:
        """The entry with a frozen backbone's `WEIGHTS`."""
        architecture = self.prepared.architecture
        if architecture.frozen_width is None:
            return None

        def build(folder: Path) -> dict[str, Any]:
            save_state(folder / WEIGHTS, dict(architecture.network(pretrained=True).state_dict()))
            return {"title": f"{self.prepared.name}: frozen {architecture.name}"}

        return self.cache.obtain("networks", self._input_identity, build)

    def encoded(self, subset: Subset) -> Entry | None:
        """The entry with a frozen backbone's features. Its info has `seconds`."""
        if self.prepared.architecture.frozen_width is None:
            return None

        def load() -> tuple[Model, Split]:
            backbone, weights = self.prepared.architecture.network(), self.encoder()
            assert weights is not None
            backbone.load_state_dict(load_state(weights.folder / WEIGHTS))
            preprocessing, inputs = self.prepared.preprocessing, subset.data.inputs
            images = Split(inputs, subset.rows, subset.labels, preprocessing, self.device)
            return Encoder(backbone).to(self.device), images

        return self._pass("frozen", subset, load)

    def outputs(self, network: Entry, load: Callable[[], Model], subset: Subset) -> Entry:
        """The entry with a network's `OUTPUTS` on a subset. Its info has `seconds`."""
        return self._pass(
            f"{network.folder.name} {network.files[WEIGHTS]}",
            subset,
            lambda: (load(), self.split(subset, scoring_device(self.device))),
        )

    def _pass(self, weights: str, subset: Subset, load: Callable[[], tuple[Model, Split]]) -> Entry:
        title = f"{self.prepared.name}: a pass over {len(subset)} inputs of {subset.name}"

        def build(folder: Path) -> dict[str, Any]:
            model, split = load()
            # Untimed, since a process's first batch also loads and chooses kernels.
            with evaluating(model):
                model(next(split.batches())[0])
            synchronize(split.device)
            started = time.perf_counter()
            outputs = forward(model, split, title)
            synchronize(split.device)
            seconds = time.perf_counter() - started
            save_state(folder / OUTPUTS, {"features": outputs.features, "logits": outputs.logits})
            return {"title": title, "seconds": seconds}

        key = digest(self._input_identity, weights, subset.digest)
        return self.cache.obtain("outputs", key, build)
