"""BALD: Bayesian active learning by disagreement."""

from dataclasses import replace
from typing import Annotated, cast

from pydantic import Field

from uqbench import Backbone, Method, Model, Prediction, Query

from ._thinning import thinned_logits
from .mc_dropout import DropoutNetwork, Rate


class BALD(Method):
    """The inputs whose labels say most about the weights: the largest mutual information.

        H[(1/T) Σ_t p_t] − (1/T) Σ_t H[p_t]

    p_t are the probabilities of a pass with dropout left on. The network is that of `mc-dropout`.
    The inputs that pass through it together share their T masks, and the next ones get others.
    """

    name = "bald"
    paper = "Gal et al. 2017, arXiv:1703.02910"
    selects_only = True
    scoring_options = ("samples",)

    rate: Rate = 0.1
    """The dropout rate before the last layer."""
    hidden_rate: Rate = 0.1
    """The dropout rate before the other layers, but the first."""
    samples: Annotated[int, Field(ge=2, le=100_000)] = 20
    """The number of passes, T."""

    @property
    def cost(self) -> str:
        return f"1 network, {self.samples} passes"

    def build(self, backbone: Backbone, classes: int) -> Model:
        return DropoutNetwork(backbone, classes, self.rate, self.hidden_rate)

    def predict(self, query: Query) -> Prediction:
        network = cast(DropoutNetwork, self.models[0])
        answer = Prediction.of_samples(thinned_logits(network, query, self.samples))
        return replace(answer, uncertainty=answer.epistemic)  # type: ignore[arg-type]
