"""What the engine asks of classifiers, wherever they come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

import torch

from uqbench.experiment.configured import ConfiguredMethod
from uqbench.experiment.prepared import Prepared
from uqbench.experiment.schema import default_methods, options_on
from uqbench.inputs.subset import Subset
from uqbench.interface.method import Method
from uqbench.interface.model import Model, Outputs
from uqbench.interface.split import Split
from uqbench.messages.errors import BadInput
from uqbench.networks.architecture import Architecture
from uqbench.networks.given_estimators import GivenEstimator
from uqbench.networks.given_modules import GivenClassifier, GivenModule
from uqbench.plugins.registry import Registry
from uqbench.store.cache import Cache

_WITHOUT = {
    "auxiliary": "It trains on outliers, and this benchmark has no `auxiliary` data.",
    "validation": "It needs validation data, and this benchmark has no `validation` split.",
}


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
    """What its training adds to a method's cost, if known. A given classifier adds nothing."""
    curves: list[Any] = field(default_factory=list)
    shared: bool = False
    """Whether other workers had its GPU too while it trained."""


class Source(ABC):
    """It answers for itself, so nothing downstream tests which it is."""

    architecture: Architecture | None = None
    """None if uqbench could not build these networks again."""
    needs_inspection = False
    """Whether `inspect` does anything."""

    def __init__(
        self, prepared: Prepared, registry: Registry, cache: Cache, device: torch.device
    ) -> None:
        self.prepared, self.registry, self.cache, self.device = prepared, registry, cache, device
        self.lacks: dict[str, str] = {}
        """The needs that it cannot meet, each with the reason to give for skipping a method."""
        self.folds: list[Source] = []
        """If it is cross-fitted: sources that never see their validation splits, which together
        make up this one's."""

    @classmethod
    def serves(cls, prepared: Prepared) -> bool:
        """Whether the benchmark's classifiers are of this kind."""
        return False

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
        return self.prepared.kind.deviation

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one of those inputs."""
        return self.prepared.kind.shape

    def for_detector(self) -> tuple[GivenClassifier, GivenModule | GivenEstimator | None]:
        """The first classifier, for a detector that is made here and now."""
        raise NotImplementedError

    def default_methods(self) -> list[str]:
        return default_methods(self.prepared.readers[0].is_users_own, self.prepared.kind.noun)

    def default_options(self) -> dict[str, dict[str, Any]]:
        """By method."""
        return options_on(self.prepared.kind.noun) | self.prepared.default_options

    def seeds(self, asked: int, insisted: bool) -> tuple[int, str | None]:
        """How many there are, and a warning if the user would expect another number."""
        return asked, None

    def repeats(self, configured: ConfiguredMethod, seeds: int) -> int:
        """How often this method can be fitted on other networks."""
        return seeds

    def obstacle(self, label: str, configured: ConfiguredMethod) -> str | None:
        """Why the method must be skipped here. Refuses a grid that could not be chosen from."""
        prepared, needs = self.prepared, configured.needs(self.registry)
        needs |= {"validation"} if self.stops_early(configured) else set()
        lacks = self.lacks | {x: why for x, why in _WITHOUT.items() if x not in prepared.splits}
        if reasons := [why for need, why in lacks.items() if need in needs]:
            return reasons[0]
        for part in configured.parts:
            for package in self.registry.method(part.method).requires:
                if find_spec(package) is None:
                    return f"It needs the package {package}: pip install {package}"
            if part.grid and "validation" not in prepared.splits:
                raise BadInput(
                    f"{label!r} is tuned, but {prepared.name!r} has no validation split."
                )
            if part.grid and part.criterion == "auroc" and "validation_ood" not in prepared.splits:
                if prepared.spec.validation_ood:
                    return f"It is tuned on {prepared.spec.validation_ood}, which is missing."
                raise BadInput(
                    f"{label!r} is tuned by AUROC, so the benchmark {prepared.name!r} must name a "
                    '`validation_ood` set. Or set criterion = "accuracy".'
                )
        return None

    def stops_early(self, configured: ConfiguredMethod) -> bool:
        """Whether the validation split decides how long any of its networks trains."""
        return False

    def estimate(
        self, untrained: list[ConfiguredMethod], on_parts: list[ConfiguredMethod], always: bool
    ) -> str | None:
        """What a network for each of these will cost, if that is much or `always` is set."""
        return None

    def step_bytes(self, untrained: list[ConfiguredMethod]) -> float | None:
        """Roughly the most memory that training one of these takes, if that is known."""
        return None

    def serving(self, configured: ConfiguredMethod) -> "Source":
        """The source to fit this method with, whose splits may be other than the benchmark's."""
        return self

    def on_part(self, prepared: Prepared, configured: ConfiguredMethod) -> "Source":
        """The source to fit this method with on parts of the splits, if it trains its networks."""
        raise NotImplementedError

    @property
    def identity_of_parts(self) -> object:
        """What decides the weights on a part, besides the part and the network's `key`."""
        raise NotImplementedError

    def untrained_features(self, subset: Subset, seed: int) -> torch.Tensor:
        """The best that there are before any training, on the CPU."""
        raise NotImplementedError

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
