"""LogitNorm: training on logits of one length."""

from pydantic import PositiveFloat
from torch import Tensor
from torch.nn import functional

from uqbench import Backbone, Batch, Classifier, Method, Model, Prediction, Query, log_probabilities

from .max_probability import doubt


class LogitNorm(Method):
    """One minus the largest probability, of a classifier that gains nothing from longer logits.

        loss = −log softmax(z / (τ ‖z‖))_y

    As in the paper, the probabilities and the score come from z itself.
    """

    name = "logit-norm"
    paper = "Wei et al. 2022, arXiv:2205.09310"
    note = "LogitNorm's training does not set the scale of its logits, so they are not calibrated."

    temperature: PositiveFloat = 0.04
    """The temperature τ that divides the normalised logits in the loss."""

    def build(self, backbone: Backbone, classes: int) -> Model:
        return NormalisedClassifier(backbone, classes, self.temperature)

    def predict(self, query: Query) -> Prediction:
        logits = query.outputs().logits
        return Prediction(log_probabilities(logits), doubt(logits))


class NormalisedClassifier(Classifier):
    def __init__(self, backbone: Backbone, classes: int, temperature: float) -> None:
        super().__init__(backbone, classes)
        self.temperature = temperature

    def loss(self, batch: Batch) -> Tensor:
        directions = functional.normalize(self(batch.inputs).logits, eps=1e-7)
        return functional.cross_entropy(directions / self.temperature, batch.labels)
