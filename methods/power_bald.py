"""PowerBALD: a batch that is drawn by BALD's score."""

import torch
from pydantic import PositiveFloat
from torch import Tensor

from uqbench import Pool

from .bald import BALD


class PowerBALD(BALD):
    """A sample without replacement, in proportion to the mutual information to the power β.

    The top of a score is full of inputs that are nearly the same, and a sample is not. It is drawn
    as the largest of β log(score) plus Gumbel noise.
    """

    name = "power-bald"
    paper = "Kirsch et al. 2023, arXiv:2106.12059"
    scoring_options = (*BALD.scoring_options, "coldness")  # type: ignore[assignment]

    coldness: PositiveFloat = 1.0
    """The power, β. Towards 0 the choice becomes `random`, and a large one makes it `bald`."""

    def choose_batch(self, pool: Pool, count: int) -> Tensor:
        scores = pool.prediction.uncertainty
        gumbel = -torch.empty_like(scores).exponential_().log()
        return (self.coldness * scores.clamp_min(1e-300).log() + gumbel).topk(count).indices
