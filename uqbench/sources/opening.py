"""The source that a benchmark asks for."""

import torch

from uqbench.experiment.prepared import Prepared
from uqbench.plugins.registry import Registry
from uqbench.sources.arrays import Arrays
from uqbench.sources.checkpoints import Checkpoints
from uqbench.sources.estimators import Estimators
from uqbench.sources.frozen import Frozen
from uqbench.sources.hub_checkpoints import HubCheckpoints
from uqbench.sources.modules import Modules
from uqbench.sources.source import Source
from uqbench.sources.trained import Trained
from uqbench.store.cache import Cache

SOURCES: tuple[type[Source], ...] = (
    Estimators,
    Arrays,
    Modules,
    HubCheckpoints,
    Checkpoints,
    Frozen,
    Trained,
)


def open_source(
    prepared: Prepared, registry: Registry, cache: Cache, device: torch.device
) -> Source:
    kind = next(each for each in SOURCES if each.serves(prepared))
    return kind(prepared, registry, cache, device)
