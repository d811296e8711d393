"""GradNorm: the size of a gradient in the last layer."""

from torch import Tensor

from uqbench import Outputs, PostHoc


class GradNorm(PostHoc):
    """The L1 norm of the last layer's gradient towards uniform probabilities, negated.

        −‖p − 1/C‖₁ ‖f‖₁

    The gradient of the cross-entropy is the outer product of these two, so no backward pass runs.
    """

    name = "gradnorm"
    paper = "Huang et al. 2021, arXiv:2110.00218"
    needs = ("logits",)

    def uncertainty(self, outputs: Outputs) -> Tensor:
        probabilities = outputs.logits.double().softmax(dim=1)
        from_uniform = (probabilities - 1 / probabilities.shape[1]).abs().sum(dim=1)
        return -from_uniform * outputs.features.double().abs().sum(dim=1)
