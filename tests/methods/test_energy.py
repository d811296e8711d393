import math

import pytest
import torch
from uqbench.methods.energy import Energy

from uqbench import Outputs


@pytest.mark.parametrize(
    ("temperature", "expected"), [(1, -math.log(4 + 9)), (2, -2 * math.log(2 + 3))]
)
def test_the_score_is_the_free_energy(temperature, expected):
    logits = torch.tensor([[4.0, 9.0]]).log()
    score = Energy(temperature=temperature).uncertainty(Outputs(logits, logits))
    assert score.item() == pytest.approx(expected)
