"""A single classifier, and the entropy of its probabilities."""

from torch import Tensor

from uqbench import Outputs, PostHoc, entropy


class Softmax(PostHoc):
    """The entropy of one classifier's probabilities: −Σ_c p_c log p_c."""

    name = "softmax"
    paper = "van Amersfoort et al. 2020, arXiv:2003.02037"
    needs = ("logits",)
    cost = "1 network"
    borrows_network = False  # the shared classifier is this method's own

    def uncertainty(self, outputs: Outputs) -> Tensor:
        return entropy(outputs.logits)
