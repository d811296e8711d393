import pytest
import torch
from uqbench.methods.max_probability import MaxProbability

from uqbench import Outputs, metrics


def scores(logits):
    return MaxProbability().uncertainty(Outputs(logits, logits))


def test_the_score_is_one_minus_the_largest_probability():
    assert scores(torch.tensor([[0.2, 0.7, 0.1]]).log()).item() == pytest.approx(0.3)


def test_large_margins_do_not_tie():
    inside = scores(torch.tensor([[130.0, 0], [125, 0]]))
    outside = scores(torch.tensor([[120.0, 0], [110, 0]]))
    assert metrics.auroc(inside, outside) == 1
