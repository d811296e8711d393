"""The source that a benchmark asks for."""

import torch

from uqbench.experiment.prepared import Prepared
from uqbench.plugins.registry import Registry
from uqbench.sources.arrays import Arrays
from uqbench.sources.checkpoints import Checkpoints
from uqbench.sources.frozen import Frozen
from uqbench.sources.source import Source
from uqbench.sources.trained import Trained
from uqbench.store.cache import Cache


def open_source(
    prepared: Prepared, registry: Registry, cache: Cache, device: torch.device
) -> Source:
    network = prepared.network
    if network.outputs:
        return Arrays(prepared, registry, cache, device)
    kind = Checkpoints if network.checkpoints else Frozen if network.frozen else Trained
    return kind(prepared, registry, cache, device)
