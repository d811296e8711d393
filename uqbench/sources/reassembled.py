"""A frozen backbone and its head as one network, for methods that read the layers inside."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from uqbench.experiment.configured import ConfiguredMethod
from uqbench.experiment.prepared import Prepared
from uqbench.sources.source import Network
from uqbench.sources.stored import WEIGHTS, StoredNetworks
from uqbench.store.cache import Entry
from uqbench.store.files import digest
from uqbench.store.tensors import load_state, save_state


class Reassembled(StoredNetworks):
    def __init__(self, heads: StoredNetworks, backbone: Callable[[], Entry]) -> None:
        super().__init__(heads.prepared, heads.registry, heads.cache, heads.device)
        self._heads, self._backbone = heads, backbone

    def key(self, configured: ConfiguredMethod, seed: int, member: int) -> str:
        return digest(self.identity, self._heads.key(configured, seed, member))

    def network(
        self, configured: ConfiguredMethod, seed: int, member: int, label: str = ""
    ) -> Network:
        head = self._heads.network(configured, seed, member, label)

        def build(folder: Path) -> dict[str, Any]:
            own = head.model(configured.create(self.registry)).state_dict()
            save_state(folder / WEIGHTS, self._with_backbone(own))
            title = f"{self.prepared.name}: {self.architecture.name} with its head"
            return {"title": title, "head": head.stored}

        key = self.key(configured, seed, member)
        entry = self.cache.obtain("networks", key, build, lambda info: info["head"] == head.stored)
        return replace(self._network(entry, configured), seconds=head.seconds, curves=head.curves)

    @property
    def identity_of_parts(self) -> object:
        return self._heads.identity_of_parts

    def weights_on(
        self, part: Prepared, configured: ConfiguredMethod, seed: int, member: int
    ) -> dict[str, Any]:
        return self._with_backbone(self._heads.weights_on(part, configured, seed, member))

    def _with_backbone(self, head: dict[str, Any]) -> dict[str, Any]:
        backbone = load_state(self._backbone().folder / WEIGHTS)
        return {f"backbone.{name}": value for name, value in backbone.items()} | head
