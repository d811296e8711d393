"""Classifiers that the user trained, read from their checkpoints: one for each seed."""

import os
import shlex
from pathlib import Path
from typing import Any

import numpy as np
import torch

from uqbench.experiment.configured import PLAIN, ConfiguredMethod
from uqbench.messages.errors import BadInput
from uqbench.messages.progress import say
from uqbench.networks.checkpoints import read_checkpoint
from uqbench.networks.loading import trained_classifier
from uqbench.sources.source import Network
from uqbench.sources.stored import WEIGHTS, StoredNetworks
from uqbench.statistics.chance import at_chance, better_order
from uqbench.store.files import digest
from uqbench.store.tensors import save_state, state_digest

INSPECTED = 1000  # training inputs, where there is no validation split


class Checkpoints(StoredNetworks):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.lacks["training"] = (
            "It trains networks of its own, and with a checkpoint nothing is trained."
        )
        self._paths = self.prepared.network.checkpoints
        self.seeds = len(self._paths)
        self._hashes: list[str] = []
        self._descriptions: list[str] = []
        for seed, path in enumerate(self._paths):
            weights, description = self._read(seed)
            if (content := state_digest(weights)) in self._hashes:
                twin = self._paths[self._hashes.index(content)]
                raise BadInput(f"{twin} and {path} hold the same weights, so they are one seed.")
            self._hashes.append(content)
            self._descriptions.append(description)

    def key(self, configured: ConfiguredMethod, seed: int, member: int) -> str:
        return digest(self.identity, self._hashes[self.position(configured, seed, member)])

    def network(
        self, configured: ConfiguredMethod, seed: int, member: int, label: str = ""
    ) -> Network:
        at = self.position(configured, seed, member)

        def build(folder: Path) -> dict[str, Any]:
            if state_digest(weights := self._read(at)[0]) != self._hashes[at]:
                raise RuntimeError(f"{self._paths[at]} changed during the run. Run it again.")
            save_state(folder / WEIGHTS, weights)
            return {"title": f"{self.prepared.name}: {self._descriptions[at]}"}

        entry = self.cache.obtain("networks", self.key(configured, seed, member), build)
        return self._network(entry, configured)

    def describe(self) -> dict[str, Any]:
        notes = [f"The classifier was not trained here: {self._descriptions[0]}."]
        if self._paths[1:]:
            each = "; ".join(self._descriptions)
            notes = [f"The classifiers were not trained here. Seed by seed, they are {each}."]
        return super().describe() | {"notes": notes, "classifiers": dict(enumerate(self._hashes))}

    def inspect(self) -> None:
        """Print how the classifiers are fed, and refuse any that this leaves far from its best."""
        prepared, classes = self.prepared, self.prepared.classes
        say(f"Preprocessing: {prepared.preprocessing}")
        say(f"Class order: {', '.join(classes[:30])}{', …' if classes[30:] else ''}")
        split = "validation" if "validation" in prepared.splits else "train"
        subset = prepared.splits[split]
        if split == "train":
            subset = subset.where(
                np.sort(np.random.RandomState(0).permutation(len(subset))[:INSPECTED])
            )
        for seed, path in enumerate(self._paths):
            logits = self.network(PLAIN, seed, 0).outputs(subset)[0].logits
            predictions = logits.argmax(dim=1).cpu().numpy()
            accuracy = (predictions == subset.labels).mean()
            kind = "Training" if split == "train" else "Validation"
            say(f"{kind} accuracy: {accuracy:.3f}, with {self._descriptions[seed]}")
            if better := better_order(predictions, subset.labels, classes):
                raise BadInput(
                    f"{path} has a {kind.lower()} accuracy of {accuracy:.3f} with the classes in "
                    f"this order, and of {better[1]:.3f} in another. If it was trained with that "
                    f"order, pass it:\n  --classes {shlex.quote(','.join(better[0]))}"
                )
            if at_chance(predictions, subset.labels, len(classes)):
                raise BadInput(
                    f"The {kind.lower()} accuracy of {path}, {accuracy:.3f}, is near chance. Check "
                    "the class order (--classes) and the preprocessing (--size, --resize, --mean, "
                    "--deviation) against those it was trained with."
                )

    def _read(self, seed: int) -> tuple[dict[str, Any], str]:
        path = self._paths[seed]
        # As much of the path as tells the checkpoints apart.
        shown = path.relative_to(os.path.commonpath([each.parent for each in self._paths]))
        with torch.random.fork_rng(devices=[]):
            model, description = trained_classifier(
                self.architecture, read_checkpoint(path, str(shown))
            )
        return {key: value.contiguous() for key, value in model.state_dict().items()}, description
