"""A classifier of which there are only the outputs, from any framework."""

from typing import Any, NoReturn

import numpy as np
import torch

from uqbench.experiment.configured import ConfiguredMethod
from uqbench.experiment.prepared import Prepared
from uqbench.inputs.outputs.checking import NORMALISED
from uqbench.inputs.outputs.kind import ClassifierOutputs
from uqbench.inputs.subset import Subset
from uqbench.interface.model import Outputs
from uqbench.interface.probabilities import log_probabilities
from uqbench.interface.split import Split
from uqbench.messages.errors import Unmet
from uqbench.networks.given_estimators import GivenEstimator
from uqbench.networks.given_modules import GivenClassifier
from uqbench.networks.outputs_model import OutputsModel
from uqbench.sources.given import AFTER_SOFTMAX, FetchedSplit, Given
from uqbench.sources.source import Network
from uqbench.store.files import digest
from uqbench.store.mapped import Pile
from uqbench.store.tensors import state_digest
from uqbench.training.devices import scoring_device

NO_MODEL = (
    "It runs the network on inputs, and arrays hold only its outputs. Give the model to "
    "uqbench.compare, or its checkpoint to `uqbench run`."
)


class Arrays(Given):
    @classmethod
    def serves(cls, prepared: Prepared) -> bool:
        return isinstance(prepared.kind, ClassifierOutputs)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert isinstance(self.prepared.kind, ClassifierOutputs)
        self.layout, self.names = self.prepared.kind.layout, ["the classifier"]
        self._piles: dict[str, tuple[Pile, Pile]] = {}
        self.lacks["inputs"] = self.lacks["layers"] = NO_MODEL
        self._normalised = self.layout.form in NORMALISED and self.layout.certain
        if self._normalised:
            self.lacks["raw_logits"] = AFTER_SOFTMAX
        if self.layout.head is None:
            self.lacks["last_layer"] = (
                "It needs the last layer. Add `head_weight` and `head_bias` to the npz file, or "
                "pass `head=(weight, bias)` in Python."
            )

    def key(self, configured: ConfiguredMethod, seed: int, member: int) -> str:
        # The outputs themselves are the data, whose hashes every key holds.
        return digest(self.layout.width, self.layout.classes, state_digest(self.layout.head))

    def network(
        self, configured: ConfiguredMethod, seed: int, member: int, label: str = ""
    ) -> Network:
        device, layout = scoring_device(self.device), self.layout
        return Network(lambda _: OutputsModel(layout.width, layout.head).to(device), self._outputs)

    def _outputs(self, subset: Subset) -> tuple[Outputs, None]:
        if subset.digest not in self._piles:
            features, logits, width = Pile(), Pile(), self.layout.width
            for rows in subset.chunks():
                # NumPy copies on one thread, and leaves the others to write.
                own, given = (torch.from_numpy(x.copy()) for x in np.hsplit(rows, [width]))
                features.append(own)
                # Rounded probabilities miss a sum of 1 by a little, which is no signal.
                logits.append(log_probabilities(given).float() if self._normalised else given)
            self._piles[subset.digest] = features, logits
        features, logits = self._piles[subset.digest]
        return Outputs(features.whole(), logits.whole()), None

    def split(self, subset: Subset, device: torch.device | None = None) -> Split:
        def refuse(positions: object) -> NoReturn:
            raise Unmet(NO_MODEL)

        return FetchedSplit(subset, self.shape, device or self.device, refuse)

    def describe(self) -> dict[str, Any]:
        test = self.prepared.splits.get("test")
        return {
            "backbone": "given as arrays",
            "notes": ["The classifier was not trained here: its outputs were given as arrays."],
            "classifiers": {0: test.digest} if test else {},
        }

    def for_detector(self) -> tuple[GivenClassifier, GivenEstimator | None]:
        form = self.layout.form if self.layout.certain else None
        probabilities = self.layout.form == "probabilities"
        return GivenClassifier(shape=self.shape, probabilities=probabilities, form=form), None
