"""Networks whose weights, and outputs on each subset, are made once and kept in the cache."""

import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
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
from uqbench.plugins.registry import Registry
from uqbench.plugins.saved import trained_model
from uqbench.sources.passes import read_outputs, write_outputs
from uqbench.sources.source import Network, Source
from uqbench.store.cache import Cache, Entry
from uqbench.store.files import digest
from uqbench.store.tensors import load_state, state_digest
from uqbench.store.variants import named_files
from uqbench.training import versions
from uqbench.training.devices import scoring_device, synchronize
from uqbench.training.inference import evaluating, passing

WEIGHTS = "weights.safetensors"


class StoredNetworks(Source):
    architecture: Architecture

    def __init__(
        self, prepared: Prepared, registry: Registry, cache: Cache, device: torch.device
    ) -> None:
        super().__init__(prepared, registry, cache, device)
        classes = max(2, len(prepared.classes))  # a pool may have no labels yet
        self.architecture = prepared.network.architecture(prepared.kind.shape, classes)
        # Built once, so that a wrong size or missing weights are found before any training.
        with torch.random.fork_rng(devices=[]):
            backbone = self.architecture.network(prepared.network.pretrained)
        self.width = backbone.width
        pretrained = dict(backbone.state_dict()) if prepared.network.pretrained else None
        self._start = [self.architecture.code(cache), state_digest(pretrained)]
        self._splits: dict[tuple[str, torch.device], StoredSplit] = {}

    @cached_property
    def identity(self) -> str:
        """All that decides what the network makes of an input before any training."""
        return digest(
            versions.TRAINING,
            self.prepared.kind.model_dump(exclude_defaults=True),
            self.architecture.model_dump(exclude={"classes", "source"}, exclude_defaults=True),
            self._start,
            self.device.type,
        )

    def split(self, subset: Subset, device: torch.device | None = None) -> StoredSplit:
        device = device or self.device
        if (subset.digest, device) not in self._splits:
            self._splits[subset.digest, device] = self._split(subset, device)
        return self._splits[subset.digest, device]

    def _split(self, subset: Subset, device: torch.device) -> StoredSplit:
        kind = self.prepared.kind
        return StoredSplit(subset.data.inputs, subset.rows, subset.labels, kind, device)

    def part_of_a_split(self, subset: Subset, device: torch.device) -> StoredSplit:
        """From the split that holds it, so that a frozen backbone encodes no input twice."""
        for whole in self.prepared.splits.values():
            if whole.data_digest == subset.data_digest:
                places = np.full(len(whole.data.inputs), -1)
                places[whole.rows] = np.arange(len(whole))
                if (positions := places[subset.rows]).min(initial=0) >= 0:
                    return self.split(whole, device).part(positions, subset.labels)
        return self._split(subset, device)

    def weights_on(
        self, part: Prepared, configured: ConfiguredMethod, seed: int, member: int
    ) -> dict[str, Any]:
        """Those of a network that is trained now, on parts of the splits."""
        raise NotImplementedError

    def passing_order(self, subset: Subset, raw: bool) -> np.ndarray | None:
        """In order of length, a batch has next to no padding. None if any order will do."""
        lengths = self.prepared.kind.lengths(subset.data.inputs) if raw else None
        return None if lengths is None else np.argsort(lengths[subset.rows], kind="stable")

    def describe(self) -> dict[str, Any]:
        preprocessing = self.prepared.kind.model_dump(mode="json")
        return {"backbone": self.architecture.name, "preprocessing": preprocessing}

    def _network(self, entry: Entry, configured: ConfiguredMethod) -> Network:
        device, stored = scoring_device(self.device), {entry.folder.name: entry.files[WEIGHTS]}

        def model(builder: Method) -> Model:
            weights = load_state(entry.folder / WEIGHTS)
            return trained_model(builder, self.architecture, weights, device)

        def outputs(subset: Subset) -> tuple[Outputs, float]:
            # Not the method's own copy, which it is free to change: others read this pass.
            builder = configured.trained.create(self.registry)
            # `forward` may read these, and they are no part of the network's key.
            names = builder.scoring_options if "training" in builder.needs else ()
            decided_by = stored | {name: builder.options[name] for name in names}
            if names:
                code = self.registry.hashes[type(builder)]
                decided_by |= named_files(code, set(), decided_by)
            return self._pass(
                decided_by,
                subset,
                lambda inputs: (model(builder), self.split(inputs, device)),
                raw=self.architecture.frozen_width is None,
            )

        return Network(model, outputs, stored)

    def _pass(
        self,
        decided_by: dict[str, Any],
        subset: Subset,
        load: Callable[[Subset], tuple[Model, StoredSplit]],
        raw: bool = True,
    ) -> tuple[Outputs, float]:
        """The model takes the `raw` inputs, or else a frozen backbone's features."""
        title = f"{self.prepared.name}: a pass over {len(subset)} inputs of {subset.name}"
        order = self.passing_order(subset, raw)

        def build(folder: Path) -> dict[str, Any]:
            model, split = load(subset if order is None else subset.where(order))
            # Untimed, since a process's first batch also loads and chooses kernels.
            with evaluating(model):
                next(split.in_batches(lambda rows: model(split.batch(rows)[0])))
            synchronize(split.device)
            started = time.perf_counter()
            with passing(model, split, title) as batches:
                layouts = write_outputs(folder, batches, len(split))
            return {"title": title, "seconds": time.perf_counter() - started, **layouts}

        key = digest(versions.PASSES, self.identity, decided_by, subset.digest)
        entry = self.cache.obtain("outputs", key, build)
        outputs = read_outputs(entry)
        if order is not None:
            outputs = outputs.take(torch.from_numpy(np.argsort(order)))
        return outputs, entry.info["seconds"]
