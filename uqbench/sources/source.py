"""What the engine asks of classifiers, wherever they come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from uqbench.experiment.configured import ConfiguredMethod
from uqbench.experiment.prepared import Prepared
from uqbench.inputs.subset import Subset
from uqbench.interface.method import Method
from uqbench.interface.model import Model, Outputs
from uqbench.interface.split import Split
from uqbench.networks.architecture import Architecture
from uqbench.networks.given_modules import GivenModule
from uqbench.networks.heads import Anatomy
from uqbench.plugins.registry import Registry
from uqbench.store.cache import Cache


@dataclass(frozen=True)
class Network:
    """One trained network."""

    model: Callable[[Method], Model]
    """A copy of its own for the caller, as that method builds it."""
    outputs: Callable[[Subset], tuple[Outputs, float | None]]
    """What it gives for a subset, on the CPU, with the seconds that the pass took, if known."""
    stored: dict[str, str] = field(default_factory=dict)
    """The key and the hash of its weights, if the cache holds them."""
    seconds: float | None = None
    """What its training took, if known."""
    curves: list[Any] = field(default_factory=list)


class Source(ABC):
    architecture: Architecture | None = None
    """None if uqbench could not build these networks again."""
    seeds: int | None = None
    """How many classifiers there are. None if there can be any number."""

    def __init__(
        self, prepared: Prepared, registry: Registry, cache: Cache, device: torch.device
    ) -> None:
        self.prepared, self.registry, self.cache, self.device = prepared, registry, cache, device
        self.lacks: dict[str, str] = {}
        """The needs that it cannot meet, each with the reason to give for skipping a method."""

    @abstractmethod
    def key(self, configured: ConfiguredMethod, seed: int, member: int) -> str:
        """The network's identity: all that decides its weights. No test data enters it."""

    @abstractmethod
    def network(
        self, configured: ConfiguredMethod, seed: int, member: int, label: str = ""
    ) -> Network:
        """Trained now if need be. Progress lines call it by the label."""

    @abstractmethod
    def split(self, subset: Subset, device: torch.device | None = None) -> Split:
        """The subset as the networks take it."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Its fields of the benchmark's record. `notes` add to those about the data."""

    @property
    def deviation(self) -> tuple[float, ...]:
        """What each channel or feature of the networks' inputs was divided by."""
        return self.prepared.preprocessing.deviation

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one of those inputs."""
        return self.prepared.preprocessing.shape

    @property
    def module(self) -> tuple[GivenModule, Anatomy] | None:
        """The first classifier, if it is one that a detector must be handed again."""
        return None

    def position(self, configured: ConfiguredMethod, seed: int, member: int) -> int:
        """Among given classifiers. A method with several networks takes as many for one seed."""
        return seed * configured.trained.create(self.registry).networks + member

    def serving(self, configured: ConfiguredMethod) -> "Source":
        """The source to fit this method with, whose splits may be other than the benchmark's."""
        return self

    @property
    def folds(self) -> list["Source"]:
        """Sources that are never fitted on their validation splits, which make up this one's."""
        return [self]

    def training(
        self, configured: ConfiguredMethod, seed: int, member: int, label: str
    ) -> str | None:
        """What to call the job that trains this network. None if it takes no training."""
        return None

    def encoder(self) -> dict[str, str]:
        """The key and the hash of the weights that turn stored inputs into the networks' own."""
        return {}

    def encoding_seconds(self, subset: Subset) -> float:
        return 0

    def inspect(self) -> None:  # noqa: B027
        """Before a run, refuse classifiers on which no figure should rest."""
