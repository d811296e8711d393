"""Softmax arithmetic that keeps confident predictions apart.

In float32 every prediction with a logit margin above 17 has probability 1, and so ties.
"""

from torch import Tensor


def log_probabilities(logits: Tensor) -> Tensor:
    """`log_softmax` over the last dimension in float64, exact even where the result is near 0."""
    largest, position = logits.double().max(dim=-1, keepdim=True)
    shifted = logits.double() - largest
    others = shifted.exp().scatter(-1, position, 0.0).sum(dim=-1, keepdim=True)
    return shifted - others.log1p()


def entropy(logits: Tensor) -> Tensor:
    """The entropy, in nats, of softmax(logits). Log probabilities are logits too."""
    logs = log_probabilities(logits)
    return -(logs.exp() * logs.nan_to_num(nan=float("nan"))).sum(dim=-1)
