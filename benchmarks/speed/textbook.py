"""The baseline: DUQ and softmax as one would first write them, in eager float32 PyTorch.

It follows the DUQ authors' recipe step for step, and imports nothing from uqbench.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torchvision
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision import transforms

CLASSES = 10
LENGTH_SCALE = 0.1
CENTROID_MOMENTUM = 0.999
LEARNING_RATE = 0.05
MOMENTUM = 0.9


@dataclass(frozen=True)
class Setting:
    """A network, with the data and the recipe that the authors gave it."""

    image_size: int
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    augmented: bool
    width: int
    weight_decay: float
    penalty_weight: float
    weight_deviation: float
    centroid_deviation: float
    initial_count: float


SETTINGS = {
    "paper-cnn": Setting(
        image_size=28,
        mean=(0.2861,),
        deviation=(0.3530,),
        augmented=False,
        width=256,
        weight_decay=1e-4,
        penalty_weight=0.05,
        weight_deviation=0.05,
        centroid_deviation=1.0,
        initial_count=12,
    ),
    "paper-resnet18": Setting(
        image_size=32,
        mean=(0.4914, 0.4822, 0.4465),
        deviation=(0.2023, 0.1994, 0.2010),
        augmented=True,
        width=512,
        weight_decay=5e-4,
        penalty_weight=0.5,
        weight_deviation=0.0198,
        centroid_deviation=0.05,
        initial_count=13,
    ),
}


def backbone(name: str) -> nn.Module:
    if name == "paper-cnn":
        layers: list[nn.Module] = []
        for inputs, outputs, padding in (1, 64, 1), (64, 128, 1), (128, 128, 0):
            convolution = nn.Conv2d(inputs, outputs, 3, padding=padding)
            layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(512, 256), nn.ReLU())
    network = torchvision.models.resnet18()
    network.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
    network.maxpool = network.fc = nn.Identity()
    return network


class Softmax(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.backbone, self.head = backbone(name), nn.Linear(SETTINGS[name].width, CLASSES)

    def step(self, optimizer: torch.optim.Optimizer, inputs: Tensor, labels: Tensor) -> None:
        self.train()
        optimizer.zero_grad()
        functional.cross_entropy(self.head(self.backbone(inputs)), labels).backward()
        optimizer.step()


class DUQ(nn.Module):
    counts: Tensor  # N: (classes,)
    sums: Tensor  # m: (centroid_size, classes)

    def __init__(self, name: str) -> None:
        super().__init__()
        self.backbone, self.setting = backbone(name), SETTINGS[name]
        width, count = self.setting.width, float(self.setting.initial_count)
        weights = self.setting.weight_deviation * torch.randn(width, CLASSES, width)
        self.weights = nn.Parameter(weights)  # W: (centroid_size, classes, width)
        centroids = self.setting.centroid_deviation * torch.randn(width, CLASSES)
        self.register_buffer("counts", torch.full((CLASSES,), count))
        self.register_buffer("sums", count * centroids)

    def embed(self, inputs: Tensor) -> Tensor:
        return torch.einsum("bd,ncd->bnc", self.backbone(inputs), self.weights)

    def step(self, optimizer: torch.optim.Optimizer, inputs: Tensor, labels: Tensor) -> None:
        self.train()
        optimizer.zero_grad()
        inputs = inputs.detach().requires_grad_()
        targets = functional.one_hot(labels, CLASSES).to(inputs.dtype)
        distances = (self.embed(inputs) - self.sums / self.counts).square().mean(dim=1)
        kernels = torch.exp(-distances / (2 * LENGTH_SCALE**2))
        (gradient,) = torch.autograd.grad(kernels.sum(), inputs, create_graph=True)
        penalty = (gradient.flatten(1).norm(dim=1) - 1).square().mean()
        loss = functional.binary_cross_entropy(kernels, targets)
        (loss + self.setting.penalty_weight * penalty).backward()
        optimizer.step()

        self.eval()
        with torch.no_grad():
            sums = torch.einsum("bnc,bc->nc", self.embed(inputs), targets)
            self.counts.lerp_(targets.sum(dim=0), 1 - CENTROID_MOMENTUM)
            self.sums.lerp_(sums, 1 - CENTROID_MOMENTUM)


def optimizer(model: nn.Module, name: str) -> torch.optim.Optimizer:
    decay = SETTINGS[name].weight_decay
    return torch.optim.SGD(model.parameters(), LEARNING_RATE, MOMENTUM, weight_decay=decay)


class Images(Dataset):
    """What torchvision's data sets do: one image at a time, through Pillow."""

    def __init__(self, images: np.ndarray, labels: np.ndarray, setting: Setting) -> None:
        self.images, self.labels = images.squeeze(), labels
        steps = [transforms.ToTensor(), transforms.Normalize(setting.mean, setting.deviation)]
        if setting.augmented:
            crop = transforms.RandomCrop(setting.image_size, padding=4)
            steps = [crop, transforms.RandomHorizontalFlip(), *steps]
        self.transform = transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.images[index])), int(self.labels[index])


def loader(images: Images, batch_size: int, device: torch.device) -> DataLoader:
    # On a CPU, workers would take the network's cores.
    feeds_gpu = device.type == "cuda"
    return DataLoader(
        images,
        batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=4 if feeds_gpu else 0,
        persistent_workers=feeds_gpu,
        pin_memory=feeds_gpu,
    )


def loader_on_device(images: Images, batch_size: int, device: torch.device) -> DataLoader:
    """The authors preprocess FashionMNIST once, keep it on the GPU, and load it without workers."""
    inputs, labels = next(iter(DataLoader(images, len(images))))
    data = TensorDataset(inputs.to(device), labels.to(device))
    return DataLoader(data, batch_size, shuffle=True, drop_last=True)
