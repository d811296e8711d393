"""The source that a benchmark asks for."""

import torch

from uqbench.jobs.sources.arrays import Arrays
from uqbench.jobs.sources.checkpoints import Checkpoints
from uqbench.jobs.sources.frozen import Frozen
from uqbench.jobs.sources.source import Source
from uqbench.jobs.sources.trained import Trained
from uqbench.plugins.registry import Registry
from uqbench.store.cache import Cache
from uqbench.suites.prepared import Prepared


def open_source(
    prepared: Prepared, registry: Registry, cache: Cache, device: torch.device
) -> Source:
    network = prepared.network
    if network.outputs:
        return Arrays(prepared, registry, cache, device)
    kind = Checkpoints if network.checkpoints else Frozen if network.frozen else Trained
    return kind(prepared, registry, cache, device)
