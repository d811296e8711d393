"""The Mahalanobis distance between features of length 1."""

from torch import Tensor
from torch.nn import functional

from uqbench import Outputs

from .mahalanobis import Mahalanobis


class MahalanobisPlusPlus(Mahalanobis):
    """The least squared Mahalanobis distance from the normalised features to a class mean.

        min_c (z − μ_c)ᵀ Σ⁻¹ (z − μ_c), with z = f / ‖f‖

    The means and the pooled covariance are those of z. Without the normalisation, an OoD input with
    short features can lie nearer to the means than the training data does.
    """

    name = "mahalanobis++"
    paper = "Müller and Hein 2025, arXiv:2505.18032"

    def departures(self) -> list[str]:
        return []  # its own paper has neither layers nor a perturbation

    def points(self, outputs: Outputs) -> Tensor:
        return functional.normalize(outputs.features, dim=1)
