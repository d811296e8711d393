"""Colour noise of 32×32 pixels, as in the ODIN paper (Liang et al. 2018), rounded to bytes."""

import numpy as np

from uqbench import Data, Dataset

from .moons import generator

COUNT = 2_000
SHAPE = (32, 32, 3)


class UniformNoise(Dataset):
    name = "uniform-noise"
    splits = ("test",)
    credit = "Generated: each value is uniform from 0 to 1"

    def draw(self, random: np.random.RandomState) -> np.ndarray:
        return random.uniform(0, 1, SHAPE)

    def load(self, split: str) -> Data:
        random = generator(self.name, split)
        images = (np.rint(255 * self.draw(random)) for _ in range(COUNT))
        return Data(np.fromiter(images, np.dtype((np.uint8, SHAPE)), COUNT))


class GaussianNoise(UniformNoise):
    name = "gaussian-noise"
    credit = "Generated: each value is drawn from N(0.5, 1), and clipped to lie from 0 to 1"

    def draw(self, random: np.random.RandomState) -> np.ndarray:
        return random.normal(0.5, 1, SHAPE).clip(0, 1)
