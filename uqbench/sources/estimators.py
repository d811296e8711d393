"""A caller's scikit-learn estimator, whose outputs were made as its sets were read."""

from typing import Any

from uqbench.experiment.estimator_objects import EstimatorReader
from uqbench.experiment.prepared import Prepared
from uqbench.messages.progress import say
from uqbench.networks.given_estimators import GivenEstimator
from uqbench.networks.given_modules import GivenClassifier
from uqbench.sources.arrays import Arrays


class Estimators(Arrays):
    @classmethod
    def serves(cls, prepared: Prepared) -> bool:
        return isinstance(prepared.readers[0], EstimatorReader)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        reader = self.prepared.readers[0]
        assert isinstance(reader, EstimatorReader)
        self._estimator, self.names = reader.estimator, [name := reader.estimator.name]
        not_linear = f"the probabilities of {name} are no softmax of a linear layer"
        why = (
            "the features are a projection of its inputs"
            if reader.estimator.use.linear
            else not_linear
        )
        reasons = dict.fromkeys(("inputs", "layers"), f"It runs a network, and {name} is none.") | {
            "training": "It trains networks of its own. To have them trained, give no model.",
            "raw_logits": f"It reads the level of the logits, and {not_linear}.",
            "last_layer": f"It needs a linear last layer, and {why}.",
        }
        self.lacks = {need: reasons[need] for need in self.lacks}

    def inspect(self) -> None:
        say(str(self._estimator))
        super().inspect()

    def describe(self) -> dict[str, Any]:
        return {
            "backbone": self._estimator.name,
            "notes": ["The classifier was not trained here.", str(self._estimator)],
            "classifiers": {0: self._estimator.weights},
        }

    def for_detector(self) -> tuple[GivenClassifier, GivenEstimator]:
        own = self._estimator
        return GivenClassifier(weights=own.weights, shape=self.shape, estimator=own.use), own
