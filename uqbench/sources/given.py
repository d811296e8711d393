"""What all classifiers that were trained elsewhere share: checkpoints, modules and arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqbench.experiment.configured import PLAIN, ConfiguredMethod
from uqbench.inputs.subset import Subset
from uqbench.interface.split import Split, sent
from uqbench.messages.errors import BadInput
from uqbench.messages.progress import say
from uqbench.sources.source import Source
from uqbench.statistics.chance import at_chance, better_order

INSPECTED = 1000  # training inputs, where there is no validation split
AFTER_SOFTMAX = (
    "It reads the level of the logits, which a softmax has discarded. Give the logits from before "
    "the softmax."
)


class FetchedSplit(Split):
    """Its inputs are not stored. `fetch` gets them by position, or says why it cannot."""

    def __init__(
        self,
        subset: Subset,
        shape: tuple[int, ...],
        device: torch.device,
        fetch: Callable[[np.ndarray], Tensor],
    ) -> None:
        super().__init__(subset.labels, shape, device)
        self._fetch = fetch

    def take(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        return self._fetch(indices.cpu().numpy()), self._labels[sent(indices, self.device)]


class Given(Source):
    needs_inspection = True
    names: list[str]
    """What messages call each classifier. One classifier is one seed."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.lacks["training"] = (
            "It trains networks of its own, and with a classifier that is given nothing is "
            "trained. To train your architecture, give uqbench.run the backbone file.py:name alone."
        )

    def position(self, configured: ConfiguredMethod, seed: int, member: int) -> int:
        """A method with several networks takes as many classifiers for one seed."""
        return seed * configured.trained.create(self.registry).networks + member

    def default_methods(self) -> list[str]:
        return self.registry.post_hoc

    def default_options(self) -> dict[str, dict[str, Any]]:
        sized = [x for x in self.registry.methods.values() if x.networks_option and self.names[1:]]
        sizes = {kind.name: {kind.networks_option: len(self.names)} for kind in sized}
        return super().default_options() | sizes

    def seeds(self, asked: int, insisted: bool) -> tuple[int, str | None]:
        if asked == len(self.names) or not (asked > 1 or insisted):
            return len(self.names), None
        return len(self.names), (
            f"One checkpoint is one seed, so this has {len(self.names)}, and not the {asked} that "
            "were asked for. Give a checkpoint for each seed, as a list or as a pattern."
        )

    def repeats(self, configured: ConfiguredMethod, seeds: int) -> int:
        return seeds // configured.networks(self.registry)

    def obstacle(self, label: str, configured: ConfiguredMethod) -> str | None:
        reason, networks = super().obstacle(label, configured), configured.networks(self.registry)
        if reason is None and networks > len(self.names):
            return f"It takes {networks} classifiers, and was given {len(self.names)}."
        return reason

    def has_outputs(self, subset: Subset) -> bool:
        return True

    def inspect(self) -> None:
        """Refuse a classifier that the class order or preprocessing leaves far from its best."""
        classes, splits = self.prepared.classes, self.prepared.splits
        say(f"Class order: {', '.join(classes[:30])}{', …' if classes[30:] else ''}")
        choices: list[str] = [x for x in ("validation", "train", "test") if x in splits]
        subset = splits[split := next(x for x in choices if self.has_outputs(splits[x]))]
        if split == "train":
            sample = np.random.RandomState(0).permutation(len(subset))[:INSPECTED]
            subset, split = subset.where(np.sort(sample)), "training"
        for seed, name in enumerate(self.names):
            logits = self.network(PLAIN, seed, 0).outputs(subset)[0].logits
            predictions = logits.argmax(dim=1).cpu().numpy()
            accuracy = (predictions == subset.labels).mean()
            say(f"{split.title()} accuracy: {accuracy:.3f}, with {name}")
            if better := better_order(predictions, subset.labels, classes):
                raise BadInput(
                    f"The {split} accuracy of {name} is {accuracy:.3f} with the classes in this "
                    f"order, and {better[1]:.3f} in another. If it was trained with that order, "
                    + self.prepared.readers[0].how_to_reorder(better[0])
                )
            if at_chance(predictions, subset.labels, len(classes)):
                raise BadInput(
                    f"The {split} accuracy of {name}, {accuracy:.3f}, is near chance. Check its "
                    "weights, and check the class order (--classes) and the preprocessing (--size, "
                    "--resize, --mean, --deviation) against those it was trained with."
                )
