"""Networks that uqbench trains."""

from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch

from uqbench.experiment.choosing import choose_recipe
from uqbench.experiment.configured import PLAIN, ConfiguredMethod
from uqbench.experiment.prepared import Prepared
from uqbench.inputs.subset import Subset
from uqbench.interface.method import Method
from uqbench.interface.model import Backbone, Classifier, Model, Outputs
from uqbench.plugins.reach import training_code
from uqbench.sources.estimate import step_bytes, training_estimate
from uqbench.sources.source import Network, Source
from uqbench.sources.stored import WEIGHTS, StoredNetworks
from uqbench.sources.unstored import Unstored
from uqbench.store.cache import CHECKPOINT, Entry
from uqbench.store.files import digest
from uqbench.store.tensors import load_state, save_state
from uqbench.store.variants import current_key
from uqbench.training.devices import ThisProcess
from uqbench.training.inference import forward
from uqbench.training.loop import History, Trainer
from uqbench.training.randomness import derive_seed, seed_everything
from uqbench.training.recipe import Recipe

FINE_TUNED = (
    "The whole pretrained backbone is fine-tuned. So DUQ's gradient penalty is taken with respect "
    "to the input, as in the paper. An ensemble's members start from the same weights, and differ "
    "less than networks trained from scratch would."
)
FIXED_WORDS = (
    "Tokens have no gradient, so the words' embeddings stay as they are, and count as the input."
)


class Encoder(Model):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, inputs: torch.Tensor) -> Outputs:
        features = self.backbone(inputs)
        return Outputs(features, features[:, :0])


class Trained(StoredNetworks):
    @classmethod
    def serves(cls, prepared: Prepared) -> bool:
        return not prepared.network.seen_the_data

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        name, count = self.prepared.name, len(self.prepared.splits["train"])
        self.recipe = choose_recipe(self.prepared.spec, count, f"The benchmark {name!r}")

    def key(self, configured: ConfiguredMethod, seed: int, member: int) -> str:
        splits, method = self.prepared.splits, configured.for_training(self.registry)
        own = None
        if "training" in method.needs:
            kind: type = type(method)
            code = training_code(kind, self.registry.hashes[kind])
            options = {k: v for k, v in method.options.items() if k not in method.scoring_options}
            own = [method.name, current_key(code, self.cache, options), options]
        # Keys at their defaults are left out, so that a release can add one and retrain nothing.
        recipes = [configured.trained.full_recipe(self.recipe)]
        recipes += [self.recipe] if "classifier" in method.needs else []
        return digest(
            self.identity,
            self.architecture.classes,
            splits["train"].digest,
            splits["auxiliary"].digest if "auxiliary" in method.needs else None,
            [recipe.model_dump(exclude_defaults=True) for recipe in recipes],
            own,
            seed,
            member,
            *[self._validation_digest] * self.stops_early(configured),
        )

    def stops_early(self, configured: ConfiguredMethod) -> bool:
        recipes = [each.full_recipe(self.recipe) for each in configured.trained.candidates()]
        recipes += [self.recipe] if "classifier" in configured.needs(self.registry) else []
        return any(recipe.patience for recipe in recipes)

    def network(
        self, configured: ConfiguredMethod, seed: int, member: int, label: str = ""
    ) -> Network:
        entry = self._obtain(configured.trained, seed, member, label)
        # Where the validation split decides no weight, it may have changed since.
        measured = entry.info["validation"] == self._validation_digest
        curves = [
            row for row in entry.info["curves"] if measured or row[1] != "validation_accuracy"
        ]
        network, shared = self._network(entry, configured), entry.info.get("shared", False)
        return replace(network, seconds=entry.info["seconds"], curves=curves, shared=shared)

    def training(self, configured: ConfiguredMethod, seed: int, member: int, label: str) -> str:
        """The label tells one method's variants apart. In `knn@duq` the network is DUQ's."""
        method = configured.trained.create(self.registry)
        own = label.rpartition("@")[2] or method.name
        name = own if "training" in method.needs else "classifier"
        return f"{name}{f' {member + 1}' if member else ''}, seed {seed}"

    def estimate(
        self, untrained: list[ConfiguredMethod], on_parts: list[ConfiguredMethod], always: bool
    ) -> str | None:
        """The parts are taken to be small, and the passes over the rest are not counted."""
        count, part = len(self.prepared.splits["train"]), self._recipe_on(1)
        trainings = [(each.trained.full_recipe(self.recipe), count) for each in untrained]
        trainings += [(each.trained.full_recipe(part), part.batch_size) for each in on_parts]
        return training_estimate(self.architecture, trainings, always)

    def step_bytes(self, untrained: list[ConfiguredMethod]) -> float | None:
        recipes = [each.trained.full_recipe(self.recipe) for each in untrained]
        return step_bytes(self.architecture, [self.recipe, *recipes])

    def describe(self) -> dict[str, Any]:
        notes = [FINE_TUNED] if self.prepared.network.pretrained else []
        notes += [FIXED_WORDS] * bool(self.architecture.tokeniser)
        own: dict[str, Any] = {"recipe": self.recipe.recorded(), "notes": notes}
        if self.prepared.series:
            own["recipe_of_rounds"] = self._recipe_on(1).recorded()
        return super().describe() | own

    def trainer(self, configured: ConfiguredMethod, seed: int, member: int) -> Trainer:
        method, splits = configured.for_training(self.registry), self.prepared.splits
        return Trainer(
            self._untrained(method, seed, member),
            self.split(splits["train"]),
            configured.full_recipe(self.recipe),
            derive_seed(seed, member),
            self.split(splits["auxiliary"]) if "auxiliary" in method.needs else None,
        )

    def on_part(self, prepared: Prepared, configured: ConfiguredMethod) -> Source:
        return Unstored(self, prepared)

    @property
    def identity_of_parts(self) -> object:
        return self.prepared.spec.model_dump(include={"epochs", "recipe"})

    def weights_on(
        self, part: Prepared, configured: ConfiguredMethod, seed: int, member: int
    ) -> dict[str, Any]:
        train = part.splits["train"]
        title = f"{part.name}: training {configured.name} on {len(train):,} labels"
        watched = ["validation"] * self.stops_early(configured)
        model, _ = self._on(part, ["train", *watched])._train(configured, seed, member, None, title)
        return dict(model.state_dict())

    def untrained_features(self, subset: Subset, seed: int) -> torch.Tensor:
        """Rows are better as they are than what random weights make of them."""
        if not len(subset):
            return torch.empty(0, 0)
        split = self.part_of_a_split(subset, self.device)
        plain = len(self.shape) == 1 and not self.architecture.tokeniser
        if plain or self.architecture.frozen_width:
            return split.take(torch.arange(len(split)))[0].cpu()
        seed_everything(derive_seed(seed, 0, "weights"), self.device)
        backbone = self.architecture.backbone(self.prepared.network.pretrained)
        return forward(Encoder(backbone).to(self.device), split).features

    def _recipe_on(self, count: int) -> Recipe:
        """For a part of the training split with so many inputs."""
        where = f"The benchmark {self.prepared.name!r}"
        return choose_recipe(self.prepared.spec, count, where, part=True)

    def _on(self, part: Prepared, names: list[str]) -> Self:
        """This source, for training with these of that part's splits."""
        other, used = copy(self), [part.splits[name] for name in names]
        splits = {
            name: x for name, x in part.splits.items() if name != "validation" or name in names
        }
        other.prepared = replace(part, splits=splits)
        other.architecture = self.architecture.model_copy(update={"classes": len(part.classes)})
        other.recipe = self._recipe_on(len(splits["train"]))
        parts = {(x.digest, self.device): self.part_of_a_split(x, self.device) for x in used}
        other._splits = self._splits | parts
        return other

    @property
    def _watched(self) -> Subset | None:
        """The inputs behind the curve of validation accuracy."""
        return None if self.folds else self.prepared.splits.get("validation")

    @property
    def _validation_digest(self) -> str | None:
        return self._watched.digest if self._watched else None

    def _train(
        self,
        configured: ConfiguredMethod,
        seed: int,
        member: int,
        checkpoint: Path | None,
        title: str,
    ) -> tuple[Model, History]:
        trainer = self.trainer(configured, seed, member)
        validation = self.split(self._watched) if self._watched else None
        return trainer.model, trainer.run(validation, checkpoint, title)

    def _obtain(
        self, configured: ConfiguredMethod, seed: int, member: int, label: str = ""
    ) -> Entry:
        title = f"{self.prepared.name}: training {self.training(configured, seed, member, label)}"

        def build(folder: Path) -> dict[str, Any]:
            model, history = self._train(configured, seed, member, folder / CHECKPOINT, title)
            save_state(folder / WEIGHTS, dict(model.state_dict()))
            start = self._starting_point(configured.create(self.registry), seed, member)
            return {
                "title": title,
                "seconds": history.seconds + (start.info["seconds"] if start else 0),
                "curves": history.curves,
                "shared": ThisProcess.shares_a_gpu,
                "validation": self._validation_digest,
            }

        return self.cache.obtain("networks", self.key(configured, seed, member), build)

    def _starting_point(self, method: Method, seed: int, member: int) -> Entry | None:
        return self._obtain(PLAIN, seed, member) if "classifier" in method.needs else None

    def _untrained(self, method: Method, seed: int, member: int) -> Model:
        start, classes = self._starting_point(method, seed, member), self.architecture.classes
        seed_everything(derive_seed(seed, member, "weights"), self.device)
        backbone = self.architecture.backbone(self.prepared.network.pretrained)
        if start is None:
            return method.build(backbone, classes)
        classifier = Classifier(backbone, classes)
        classifier.load_state_dict(load_state(start.folder / WEIGHTS))
        model = method.build(backbone, classes)
        head = classifier.head
        if isinstance(model, Classifier) and model.head.weight.shape == head.weight.shape:
            model.head.load_state_dict(head.state_dict())
        return model
