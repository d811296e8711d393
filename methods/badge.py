"""BADGE: batch active learning by diverse gradient embeddings."""

import torch
from torch import Tensor

from uqbench import Pool, Selector


class BADGE(Selector):
    """The seeds of k-means++ among the gradients that the inputs would give the last layer.

    With features f, probabilities p and the predicted class ŷ, the gradient is g = (p − e_ŷ) ⊗ f.
    It is long where the classifier is unsure. As in the authors' code, the longest comes first.
    Each further input is drawn in proportion to its squared distance from the nearest one chosen.

    The gradients are never formed, since g·g′ = ((p − e_ŷ)·(p′ − e_ŷ′)) (f·f′).
    """

    name = "badge"
    paper = "Ash et al. 2020, arXiv:1906.03671"
    needs = ("logits",)

    def choose_batch(self, pool: Pool, count: int) -> Tensor:
        features, errors = pool.features, pool.prediction.log_probabilities.exp()
        errors[torch.arange(len(pool)), errors.argmax(dim=1)] -= 1
        errors = errors.to(features.dtype)
        squares = (errors.norm(dim=1).double() * features.norm(dim=1)).square()
        nearest, chosen = torch.full_like(squares, torch.inf), [int(squares.argmax())]
        while len(chosen) < count:
            last = chosen[-1]
            products = (errors @ errors[last]).double() * (features @ features[last])
            # The floor leaves a choice among inputs whose gradients are all the same.
            nearest = nearest.minimum((squares - 2 * products + squares[last]).clamp_min(1e-300))
            nearest[last] = 0
            sums = nearest.cumsum(dim=0)
            chosen.append(int(torch.searchsorted(sums, sums[-1] * (1 - torch.rand(())))))
        return torch.tensor(chosen)
