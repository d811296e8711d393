"""A small classifier that was trained apart from uqbench, and data for it."""

import copy
from types import SimpleNamespace

import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn


class Net(nn.Module):
    """Written as people write them: dropout, BatchNorm, ReLU in place, and `view`."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(1, 6, 3), nn.BatchNorm2d(6), nn.ReLU(inplace=True), nn.MaxPool2d(2)
        )
        self.hidden = nn.Sequential(nn.Linear(54, 16), nn.ReLU(inplace=True), nn.Dropout(0.2))
        self.fc = nn.Linear(16, 5)

    def features(self, inputs):
        return self.hidden(self.body(inputs).view(len(inputs), -1))

    def forward(self, inputs):
        return self.fc(self.features(inputs))


@pytest.fixture(scope="session")
def digits():
    images, labels = load_digits(return_X_y=True)
    images, labels = torch.tensor(images / 16).float().view(-1, 1, 8, 8), torch.tensor(labels)
    x, y = images[labels < 5], labels[labels < 5]
    return SimpleNamespace(
        train=(x[:400], y[:400]),
        validation=(x[400:600], y[400:600]),
        test=(x[600:750], y[600:750]),
        unseen=images[labels >= 5][:100],
        others=images[labels >= 5][100:200],
    )


@pytest.fixture(scope="session")
def trained(digits):
    """Gives a new copy of the network for a seed, in train mode."""
    made = {}

    def network(seed=0):
        if seed not in made:
            torch.manual_seed(seed)
            made[seed] = Net()
            optimiser = torch.optim.Adam(made[seed].parameters(), 0.02)
            for _ in range(40):
                optimiser.zero_grad()
                nn.functional.cross_entropy(made[seed](digits.train[0]), digits.train[1]).backward()
                optimiser.step()
        return copy.deepcopy(made[seed])

    return network
