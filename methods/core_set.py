"""The core-set approach."""

import torch
from torch import Tensor

from uqbench import Pool, Selector

BLOCK = 2**24  # distances that are held at a time


class CoreSet(Selector):
    """One after another, the input that is farthest from all that are labelled or chosen.

    Distances are Euclidean, between features. Without any label it starts from a random input.
    """

    name = "core-set"
    paper = "Sener and Savarese 2018, arXiv:1708.00489"
    chooses_without_labels = True

    def choose_batch(self, pool: Pool, count: int) -> Tensor:
        # ‖x − c‖² = ‖x‖² − 2 x·c + ‖c‖², which loses fewer digits about the mean.
        mean = pool.features.mean(dim=0)
        features = pool.features - mean
        squares = features.norm(dim=1).square()
        nearest = torch.full_like(squares, torch.inf)
        if len(pool.labelled_features):
            centres = pool.labelled_features - mean
            lengths, parts = centres.square().sum(dim=1), features.split(1 + BLOCK // len(centres))
            gaps = [lengths.addmm(part, centres.T, alpha=-2).amin(dim=1) for part in parts]
            nearest = squares + torch.cat(gaps)
        chosen = []
        for _ in range(count):
            chosen.append(farthest := int(nearest.argmax()))
            distances = squares.addmv(features, features[farthest], alpha=-2) + squares[farthest]
            nearest = nearest.minimum(distances)
            nearest[farthest] = -torch.inf
        return torch.tensor(chosen)

    def departures(self) -> list[str]:
        return ["It is the paper's greedy k-centre, without the integer program that refines it."]
