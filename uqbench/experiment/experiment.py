"""What to run. A suite, the flags, `compare` and `fit` each build one, and then share all code."""

from dataclasses import dataclass, field
from pathlib import Path

from uqbench.experiment.objects import Objects
from uqbench.experiment.schema import Suite
from uqbench.plugins.registry import Registry, load_registry
from uqbench.store.cache import Cache
from uqbench.store.origin import Origin


@dataclass(frozen=True)
class Experiment:
    name: str
    suite: Suite
    base: Path
    """What the suite's paths are relative to."""
    command: str = ""
    methods: list[str] | None = None
    seeds: int | None = None
    registry: Registry = field(default_factory=load_registry)
    force: tuple[str, ...] = ()
    objects: Objects | None = None
    """What the suite's names stand for, if they are no files or data sets."""
    cache: Cache = field(default_factory=Cache)
    origin: Origin | None = None
    """Its suite or its training data, as seen from its folder. Objects have none until read."""
