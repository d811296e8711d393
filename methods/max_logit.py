"""The largest logit."""

from torch import Tensor

from uqbench import Outputs, PostHoc


class MaxLogit(PostHoc):
    """The largest logit, negated: −max_c z_c."""

    name = "max-logit"
    paper = "Hendrycks et al. 2022, arXiv:1911.11132"
    needs = ("logits", "raw_logits")

    def uncertainty(self, outputs: Outputs) -> Tensor:
        return -outputs.logits.amax(dim=1)
