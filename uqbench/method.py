"""The one interface that every uncertainty method has."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from uqbench.data.preprocessing import Preprocessing
from uqbench.data.split import Split
from uqbench.model import Backbone, Classifier, Model, Outputs
from uqbench.networks import Architecture
from uqbench.options import plain_options, resolve_options
from uqbench.saving import load_state, save_state

NEEDS = ("validation", "auxiliary", "classifier", "logits", "last_layer", "inputs")


@dataclass
class Prediction:
    """A method's answer for a batch. The predicted class is the most probable one."""

    log_probabilities: Tensor  # (batch, classes)
    uncertainty: Tensor  # (batch,); higher means less trust
    confidence: Tensor | None = None  # (batch,) from 0 to 1; by default the largest probability


class Query:
    """A batch to predict on."""

    def __init__(self, inputs: Callable[[], Tensor], outputs: Callable[[int], Outputs]) -> None:
        self._inputs, self._outputs = inputs, outputs

    @cached_property
    def inputs(self) -> Tensor:
        """The preprocessed inputs."""
        return self._inputs()

    def outputs(self, member: int = 0) -> Outputs:
        """What `models[member]` gives for them. Methods that share a network share this pass."""
        return self._outputs(member)


class Task:
    """What a method may fit on. It holds no test data."""

    def __init__(
        self,
        classes: int,
        preprocessing: Preprocessing,
        split: Callable[[str], Split],
        outputs: Callable[[str, int], Outputs],
    ) -> None:
        self.classes = classes
        self.deviation = preprocessing.deviation
        """What preprocessing divided each channel or feature by."""
        self._split, self._outputs = split, outputs

    def split(self, name: Literal["train", "validation"]) -> Split:
        return self._split(self._permitted(name))

    def outputs(self, name: Literal["train", "validation"], member: int = 0) -> Outputs:
        """What `models[member]` gives for a whole split, unaugmented, with its labels."""
        return self._outputs(self._permitted(name), member)

    @staticmethod
    def _permitted(name: str) -> str:
        if name not in ("train", "validation"):
            raise ValueError(f"A method may fit on 'train' and 'validation', not on {name!r}.")
        return name


class Method:
    """An uncertainty method. Its options are the fields that have a type and a default.

    The engine trains what `build` returns, puts it in `models`, calls `fit_on` once and then
    `predict` batch by batch, both in eval mode and without gradients. Whatever `fit_on` stores
    on `self` is saved with the method.
    """

    name: ClassVar[str] = ""
    paper: ClassVar[str] = ""
    note: ClassVar[str] = ""
    """What reports should tell their readers about this method's numbers."""
    needs: ClassVar[tuple[str, ...]] = ()
    """Out of `NEEDS`. A benchmark that cannot meet a need skips the method, by name."""
    lacks: ClassVar[tuple[str, ...]] = ()
    """Out of "logits" and "last_layer": what a rule paired with this method cannot have."""
    requires: ClassVar[tuple[str, ...]] = ()
    """Optional packages that it imports. Without them it is skipped, by name."""
    recipe: ClassVar[dict[str, Any]] = {}
    """Changes to the benchmark's training recipe. Reports show them."""

    models: list[Model]

    def __init__(self, **options: Any) -> None:
        vars(self).update(resolve_options(type(self), options, repr(self.name)))
        self._host: Method = self  # whose networks it scores; another method in `knn@duq`
        self._architecture: Architecture | None = None

    def build(self, backbone: Backbone, classes: int) -> Model:
        """An untrained model. Methods that keep this default share one trained classifier."""
        return Classifier(backbone, classes)

    def fit_on(self, task: Task) -> None:
        """Compute whatever `predict` needs besides the trained models."""

    def predict(self, query: Query) -> Prediction:
        raise NotImplementedError

    @property
    def networks(self) -> int:
        """How many models to train, each from its own initial weights and batch order."""
        return 1

    @property
    def cost(self) -> str:
        return "1 network" if self.networks == 1 else f"{self.networks} networks"

    @property
    def options(self) -> dict[str, Any]:
        return plain_options(self)

    def state_dict(self) -> dict[str, Any]:
        """What fitting stored. The models' weights are saved apart from it."""
        own = {"models", "_host", "_architecture", "_task", *plain_options(self)}
        return {name: value for name, value in vars(self).items() if name not in own}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def save(self, path: Path | str) -> None:
        """Write the fitted method, with its options and weights, as one safetensors file."""
        if self._architecture is None:
            raise ValueError(f"{self.name} has not been fitted.")
        names = [self] if self._host is self else [self, self._host]
        state = {
            "methods": [{"name": method.name, "options": method.options} for method in names],
            "architecture": self._architecture.model_dump(mode="json"),
            "models": [dict(model.state_dict()) for model in self.models],
            "fitted": self.state_dict(),
        }
        save_state(Path(path), state)

    @staticmethod
    def load(
        path: Path | str, plugins: Iterable[Path | str] = (), device: torch.device | str = "cpu"
    ) -> "Method":
        """Read what `save` wrote. It holds no code, so name the files of any plugins it needs."""
        from uqbench.plugins import load_registry  # which imports this module

        registry = load_registry(plugins)
        state = load_state(Path(path), device)
        method, *host = [registry.method(m["name"])(**m["options"]) for m in state["methods"]]
        method._host = host[0] if host else method
        method._install(Architecture.model_validate(state["architecture"]), state["models"], device)
        method.load_state_dict(state["fitted"])
        return method

    def _install(
        self, architecture: Architecture, weights: list[dict[str, Any]], device: torch.device | str
    ) -> None:
        """Give the method its own copies of trained models."""
        self._architecture = architecture
        self.models = [self._trained_model(state, device) for state in weights]

    def _trained_model(self, weights: dict[str, Any], device: torch.device | str) -> Model:
        assert self._architecture is not None
        with torch.random.fork_rng(devices=[]):
            model = self._host.build(self._architecture.backbone(), self._architecture.classes)
        model.load_state_dict(weights)
        return model.to(device).eval()
