"""Two interleaved half circles, and points far from both."""

from typing import Any, ClassVar

import numpy as np

from uqbench import Data, Dataset

EXTENT = [-2.5, 3.5, -3.0, 3.0]  # left, right, bottom, top
FAR = 0.5
COUNTS = {"train": 1500, "validation": 500, "test": 1000}
KERNELS = {
    "length_scale": 0.3,
    "centroid_size": 10,
    "loss": "kernel",
    "loss_scale": 0.5,
    "weight_deviation": 1.0,
    "centroid_deviation": 1.0,
}
AVERAGES_AND_PENALTY = {"centroid_momentum": 0.99, "initial_count": 20, "penalty_weight": 1.0}


def generator(name: str, split: str) -> np.random.RandomState:
    return np.random.RandomState(list(f"{name} {split}".encode()))


class TwoMoons(Dataset):
    name = "two-moons"
    splits = ("train", "validation", "test")
    class_names = ("upper", "lower")
    credit = "Drawn with scikit-learn's make_moons"
    # The DUQ authors' network, recipe and hyperparameters for this data.
    defaults: ClassVar[dict[str, Any]] = {
        "ood": ["far-from-moons"],
        "mean": [0.0],
        "deviation": [1.0],
        "map_extent": EXTENT,
        "backbone": "paper-mlp",
        "epochs": 30,
        "recipe": {
            "batch_size": 64,
            "learning_rate": 0.01,
            "weight_decay": 1e-4,
            "schedule": "steps",
            "max_gradient_norm": 0,
        },
        "options": {
            "rbf": KERNELS,
            "duq": KERNELS | AVERAGES_AND_PENALTY,
            "sngp": {"length_scale": 0.22},  # 1 in all; its default is far wider than the moons
        },
    }

    def load(self, split: str) -> Data:
        from sklearn.datasets import make_moons  # which takes a second

        points, labels = make_moons(
            COUNTS[split], noise=0.1, random_state=generator("moons", split)
        )
        return Data(points.astype(np.float32), labels)


class FarFromMoons(Dataset):
    """Uniform over the map, but farther than 0.5 from every training point of the moons."""

    name = "far-from-moons"

    def load(self, split: str) -> Data:
        from scipy.spatial import KDTree

        count = COUNTS["test"]
        points = generator("far", split).uniform(EXTENT[::2], EXTENT[1::2], (3 * count, 2))
        distances, _ = KDTree(TwoMoons().load("train").inputs).query(points)
        return Data(points[distances > FAR][:count].astype(np.float32))
