"""The free energy of the logits."""

from pydantic import PositiveFloat
from torch import Tensor

from uqbench import Outputs, PostHoc


class Energy(PostHoc):
    """The free energy of the logits z: −T log Σ_c exp(z_c / T).

    This is the paper's score for a trained classifier, without its fine-tuning on outliers.
    """

    name = "energy"
    paper = "Liu et al. 2020, arXiv:2010.03759"
    needs = ("logits", "raw_logits")

    temperature: PositiveFloat = 1.0
    """The temperature T that divides the logits."""

    def uncertainty(self, outputs: Outputs) -> Tensor:
        return -self.temperature * (outputs.logits.double() / self.temperature).logsumexp(dim=1)
