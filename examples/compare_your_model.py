"""Compare uncertainty methods on a classifier of your own, with an idea of your own among them.

    python examples/compare_your_model.py [OUT]

It trains three small networks on the digits 0 to 5 that come with scikit-learn, so it needs no
download. With your own trained models and data sets, start at `uqbench.compare`.
"""

import sys
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

import uqbench


class FeatureLength(uqbench.PostHoc):
    """Unfamiliar inputs tend to excite a network less."""

    power: float = 2

    def uncertainty(self, outputs: uqbench.Outputs) -> Tensor:
        return -outputs.features.norm(dim=1, p=self.power)


def network() -> nn.Module:
    layers = [nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 6))


def trained(data: Dataset, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    model = network()
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(10):
        for inputs, labels in DataLoader(data, 64, shuffle=True):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            optimiser.step()
    return model


def main(out: Path) -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images, labels = torch.tensor(digits.images[:, None] / 16).float(), torch.tensor(digits.target)
    known = TensorDataset(images[labels < 6], labels[labels < 6])
    train, validation, test = random_split(known, [0.55, 0.15, 0.3])
    unseen, noise = images[labels >= 6], torch.rand(300, 1, 8, 8)
    models = [trained(train, seed) for seed in range(3)]

    run = uqbench.compare(
        models,  # one for each seed, so that the intervals cover training too
        train=train,
        test=test,
        validation=validation,
        ood={"other digits": unseen, "noise": noise},
        methods=["softmax", "temperature", "energy", "knn", "vim", FeatureLength(power=1)],
        name="digits",
        out=out / "report",
    )
    print(run)

    detector = uqbench.fit("knn", models[0], train=train, validation=validation, keep=0.95)
    detector.save(out / "detector")
    detector = uqbench.load_detector(out / "detector", model=models[0])
    for name, inputs in (("test digits", test), ("other digits", unseen)):
        print(f"knn accepts {detector.predict(inputs)['accepted'].mean():.0%} of the {name}.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "reports/example"))
