"""The one interface that every uncertainty method has."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor

from uqbench.interface.model import Backbone, Classifier, LogitsAlone, Model, Outputs, backbones_of
from uqbench.interface.options import plain_options, resolve_options
from uqbench.interface.probabilities import entropy, log_probabilities
from uqbench.interface.split import Split

NEEDS = (
    "training", "validation", "auxiliary", "classifier", "logits", "raw_logits", "last_layer",
    "inputs", "layers",
)  # fmt: skip
FittingSplit = Literal["train", "validation", "validation_ood"]


@dataclass
class Prediction:
    """A method's answer for a batch. The predicted class is the most probable one."""

    log_probabilities: Tensor  # (batch, classes)
    uncertainty: Tensor  # (batch,); higher means less trust
    confidence: Tensor | None = None  # (batch,) from 0 to 1; by default the largest probability
    aleatoric: Tensor | None = None  # (batch,) how ambiguous the input is, if the method can tell
    epistemic: Tensor | None = None  # (batch,) how unfamiliar it is

    @classmethod
    def of_samples(cls, logits: Tensor) -> "Prediction":
        """From the logits (samples, batch, classes) of several members, passes or draws.

        The uncertainty is the entropy of their mean probabilities. Its aleatoric part is their
        mean entropy, and the epistemic part is the rest.
        """
        logs = log_probabilities(logits)
        mean = logs.logsumexp(dim=0) - math.log(len(logs))
        total, aleatoric = entropy(mean), entropy(logs).mean(dim=0)
        return cls(mean, total, aleatoric=aleatoric, epistemic=(total - aleatoric).clamp_min(0))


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
        outputs = self._outputs(member)
        return outputs if outputs.has_features else LogitsAlone(outputs)


class Pool:
    """The inputs that have no label yet, in random order.

    Each part is computed when it is first read, and is on the CPU.
    """

    def __init__(
        self,
        count: int,
        prediction: Callable[[], Prediction],
        features: Callable[[], Tensor],
        labelled_features: Callable[[], Tensor],
    ) -> None:
        self._count, self._prediction = count, prediction
        self._features, self._labelled_features = features, labelled_features

    def __len__(self) -> int:
        return self._count

    @cached_property
    def prediction(self) -> Prediction:
        """The method's own, over the classes that have a label so far."""
        return self._prediction()

    @cached_property
    def features(self) -> Tensor:
        """(inputs, width), from the method's first network."""
        return self._features()

    @cached_property
    def labelled_features(self) -> Tensor:
        """(labelled, width), likewise, of the inputs that have a label."""
        return self._labelled_features()


class Task:
    """What a method may fit on. It holds no test data."""

    def __init__(
        self,
        classes: int,
        deviation: tuple[float, ...],
        split: Callable[[str], Split],
        outputs: Callable[[str, int], Outputs],
        shape: tuple[int, ...] = (),
        splits: Collection[str] = ("train", "validation"),
    ) -> None:
        self.classes = classes
        self.shape = shape
        """Of one input: (channels, height, width) or (features,)."""
        self.deviation = deviation
        """What preprocessing divided each channel or feature by."""
        self.splits = frozenset(splits)
        """Those that the method may ask for."""
        self._split, self._outputs = split, outputs

    def split(self, name: FittingSplit) -> Split:
        return self._split(self._permitted(name))

    def outputs(self, name: FittingSplit, member: int = 0) -> Outputs:
        """What `models[member]` gives for a whole split, unaugmented, with its labels."""
        return self._outputs(self._permitted(name), member)

    def _permitted(self, name: str) -> str:
        if name not in ("train", "validation", *self.splits):
            raise ValueError(f"A method may fit on 'train' and 'validation', not on {name!r}.")
        return name


class Construction(NamedTuple):
    """What it takes to build a method's models again."""

    builder: "Method | None"
    """The method that built them, if that is another: in `knn@duq`, DUQ."""
    architecture: dict[str, Any] | None
    """None if they are the caller's own, which uqbench cannot build."""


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
    """Out of `NEEDS`. A benchmark that cannot meet a need skips the method, by name.

    "training" asks for a network of its own. It comes with overriding `build`.
    """
    optional_splits: ClassVar[tuple[str, ...]] = ()
    """Out of "validation" and "validation_ood": what it fits on if `task.splits` has them."""
    lacks: ClassVar[tuple[str, ...]] = ()
    """Out of "logits" and "last_layer": what a rule paired with this method cannot have."""
    requires: ClassVar[tuple[str, ...]] = ()
    """Optional packages that it imports. Without them it is skipped, by name."""
    recipe: ClassVar[dict[str, Any]] = {}
    """Changes to the benchmark's training recipe. Reports show them."""
    published_grid: ClassVar[dict[str, list[Any]]] = {}
    """By option, the values to choose from wherever there is a `validation_ood` set."""

    networks_option: ClassVar[str] = ""
    """The option that sets `networks`. With given classifiers, its default is their number."""

    scoring_options: ClassVar[tuple[str, ...]] = ()
    """Options that training sees at their defaults, so that changing one retrains nothing.

    A change to any other option of a method that has its own `build` trains its network again.
    """

    unfitted_options: ClassVar[tuple[str, ...]] = ()
    """Options that only `predict` reads, so that candidates which differ in them share one fit.

    A subclass may fit otherwise, and so does not inherit them.
    """

    saved_without: ClassVar[dict[str, Any]] = {}
    """For each option that was added later, its value for a method that was saved before."""

    borrows_network: ClassVar[bool] = False
    """Whether its network counts as another method's, so that --force leaves it alone."""

    selects_only: ClassVar[bool] = False
    """Whether it only chooses inputs to label, and so takes no part in the other questions."""
    chooses_without_labels: ClassVar[bool] = False
    """Whether `choose_batch` needs no models and no prediction, but at most the pool's features."""

    models: list[Model]
    models_construction: Construction

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        cls.unfitted_options = vars(cls).get("unfitted_options", ())
        if not isinstance(cls.needs, str) and "training" not in cls.needs:
            trains = cls.build is not Method.build or {"auxiliary", "classifier"} & {*cls.needs}
            cls.needs = (*cls.needs, "training") if trains else cls.needs

    def __init__(self, **options: Any) -> None:
        vars(self).update(resolve_options(type(self), options, repr(self.name)))

    def build(self, backbone: Backbone, classes: int) -> Model:
        """An untrained model. Methods that keep this default share one trained classifier."""
        return Classifier(backbone, classes)

    def fit_on(self, task: Task) -> None:
        """Compute whatever `predict` needs besides the trained models."""

    def predict(self, query: Query) -> Prediction:
        raise NotImplementedError

    def choose_batch(self, pool: Pool, count: int) -> Tensor:
        """The positions in the pool of the `count` inputs to label next, the most wanted first.

        By default those that it is least sure of. The engine seeds the global random generators.
        """
        return pool.prediction.uncertainty.argsort(descending=True, stable=True)[:count]

    def failed_assumption(self, query: Query) -> str | None:
        """A sentence for the report, if this batch of ID inputs shows that the method is unfit."""
        return None

    def departures(self) -> list[str]:
        """A sentence for each way in which its loss, score or premise differs from `paper`.

        Reports mark a method that has any. The engine asks after `fit_on`, so the answer may depend
        on the options and on `models`. A hyperparameter's value or safer arithmetic is none.
        """
        if self.paper and "training" in self.needs and self.on_frozen_backbone:
            return ["The backbone is frozen, so it trains only a head, and not the whole network."]
        return []

    @property
    def trained_backbone(self) -> Backbone | None:
        """The benchmark's backbone within its first model, once it has models and if they do."""
        found = [x for model in vars(self).get("models", [])[:1] for x in backbones_of(model)]
        return found[-1] if found else None

    @property
    def on_frozen_backbone(self) -> bool:
        """Whether its models are only heads, whose inputs are a frozen backbone's features."""
        return self.trained_backbone is not None and self.trained_backbone.frozen

    @property
    def on_embeddings(self) -> bool:
        """Whether its models read texts, so that the inputs which it moves are word embeddings."""
        return self.trained_backbone is not None and self.trained_backbone.takes_tokens

    @classmethod
    def grid_for(cls, classes: int) -> dict[str, list[Any]]:
        """The part of `published_grid` that is worth trying with this many classes."""
        return cls.published_grid

    def scaled_options(self, inputs: int, width: int) -> dict[str, Any]:
        """Its options that depend on size, in proportion to these training inputs and features.

        Where it refuses a candidate of `published_grid`, tuning tries these values instead.
        """
        return {}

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
        own = {"models", "models_construction", "_task", *plain_options(self)}
        return {name: value for name, value in vars(self).items() if name not in own}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def save(self, path: Path | str, overwrite: bool = False) -> None:
        """Write the fitted method, with its options and weights, as one safetensors file."""
        from uqbench.plugins.saved import save_method

        save_method(self, Path(path), overwrite)

    @staticmethod
    def load(
        path: Path | str, plugins: Iterable[Path | str] = (), device: torch.device | str = "cpu"
    ) -> "Method":
        """Read what `save` wrote. It holds no code, so name the files of any plugins it needs."""
        from uqbench.plugins.saved import load_method  # which needs the registry of all methods

        return load_method(Path(path), plugins, device)
