"""A linear head on fixed features, solved as a logistic regression."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from uqbench.fast.products import linear

INVERSE_STRENGTH = 25.0
"""scikit-learn's C, for centred features whose mean squared length is 1."""
MOST_PRODUCTS = 2e10  # of inputs, features and classes, above which a few epochs of SGD do instead


@torch.enable_grad()
def solve(head: nn.Linear, features: Tensor, labels: Tensor, weights: Tensor) -> None:
    """Give the head the minimum of C Σ_i weight_i · cross-entropy_i + ‖W‖² / 2.

    The features are centred and scaled as a whole, so that the penalty means the same on every
    backbone. Scaling each by itself would amplify those that are mostly noise.
    """
    centred = features.to(torch.float64, copy=True)
    centred -= (mean := centred.mean(dim=0))
    centred /= (length := float(centred.norm()) / len(centred) ** 0.5 or 1.0)
    weight, bias = (centred.new_zeros(each.shape).requires_grad_() for each in head.parameters())
    centred = centred.float()  # The products take most of the time. Sums and steps stay float64.
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=500, tolerance_grad=1e-6, history_size=20,
        line_search_fn="strong_wolfe",
    )  # fmt: skip

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = linear(centred, weight.float(), bias.float())
        fit = (weights * functional.cross_entropy(logits, labels, reduction="none").double()).sum()
        total = (fit + weight.square().sum() / (2 * INVERSE_STRENGTH)) / len(labels)
        total.backward()
        return total

    optimizer.step(loss)
    head.load_state_dict({"weight": weight / length, "bias": bias - weight @ mean / length})
