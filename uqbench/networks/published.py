"""Classifiers whose trained weights others have published, with those files' parameter names."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional


def _in_order(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def _convolution(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, side, stride, padding=side // 2, bias=False)


class SigmoidGELU(nn.Module):
    def forward(self, inputs: Tensor) -> Tensor:
        return inputs * torch.sigmoid(1.702 * inputs)


def convnet_mnist(channels: int, classes: int) -> nn.Module:
    """For 28×28 images, from Hendrycks, Mazeika and Dietterich 2019 (arXiv:1812.04606)."""
    return _in_order(
        conv1=nn.Conv2d(channels, 10, 5),
        pool1=nn.MaxPool2d(2),
        gelu1=SigmoidGELU(),
        conv2=nn.Conv2d(10, 20, 5),
        pool2=nn.MaxPool2d(2),
        gelu2=SigmoidGELU(),
        flatten=nn.Flatten(),
        fc1=nn.Linear(320, 50),
        gelu3=SigmoidGELU(),
        fc2=nn.Linear(50, classes),
    )


class DenseLayer(nn.Module):
    GROWTH = 12

    def __init__(self, inputs: int) -> None:
        super().__init__()
        # ReLU in place saves a copy of all the channels so far.
        self.bn1, self.relu1 = nn.BatchNorm2d(inputs), nn.ReLU(inplace=True)
        self.conv1 = _convolution(inputs, 4 * self.GROWTH, 1)
        self.bn2, self.relu2 = nn.BatchNorm2d(4 * self.GROWTH), nn.ReLU(inplace=True)
        self.conv2 = _convolution(4 * self.GROWTH, self.GROWTH, 3)

    def forward(self, inputs: Tensor) -> Tensor:
        narrow = self.conv1(self.relu1(self.bn1(inputs)))
        return torch.cat([inputs, self.conv2(self.relu2(self.bn2(narrow)))], dim=1)


def densenet100(channels: int, classes: int) -> nn.Module:
    """DenseNet-BC of depth 100 (Huang et al. 2017), as ODIN and DICE trained it."""
    width = 2 * DenseLayer.GROWTH
    layers: dict[str, nn.Module] = {"conv1": _convolution(channels, width, 3)}
    for block in (1, 2, 3):
        dense = [DenseLayer(width + position * DenseLayer.GROWTH) for position in range(16)]
        layers[f"block{block}"] = _in_order(layer=nn.Sequential(*dense))
        width += len(dense) * DenseLayer.GROWTH
        if block < 3:
            # Pooling commutes with a 1×1 convolution, and leaves it a quarter of the work.
            layers[f"trans{block}"] = _in_order(
                bn1=nn.BatchNorm2d(width),
                relu=nn.ReLU(inplace=True),
                pool=nn.AvgPool2d(2),
                conv1=_convolution(width, width // 2, 1),
            )
            width //= 2
    return _in_order(
        **layers,
        bn1=nn.BatchNorm2d(width),
        relu=nn.ReLU(inplace=True),
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        fc=nn.Linear(width, classes),
    )


class PaddedShortcut(nn.Module):
    """Halves the size without weights: every second pixel, and zeros for the new channels."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.padding = (outputs - inputs) // 2

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.pad(inputs[:, :, ::2, ::2], (0, 0, 0, 0, self.padding, self.padding))


def _projected_shortcut(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(_convolution(inputs, outputs, 1, stride=2), nn.BatchNorm2d(outputs))


Shortcut = Callable[[int, int], nn.Module]


class ResidualBlock(nn.Module):
    """A block that widens also halves the size."""

    def __init__(self, inputs: int, outputs: int, shortcut: Shortcut) -> None:
        super().__init__()
        self.conv1 = _convolution(inputs, outputs, 3, stride=1 if inputs == outputs else 2)
        self.bn1, self.relu1 = nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)
        self.conv2 = _convolution(outputs, outputs, 3)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.shortcut = nn.Identity() if inputs == outputs else shortcut(inputs, outputs)
        self.relu2 = nn.ReLU(inplace=True)

    def forward(self, inputs: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.relu1(self.bn1(self.conv1(inputs)))))
        return self.relu2(residual + self.shortcut(inputs))


def _resnet(
    channels: int, classes: int, widths: list[int], blocks: int, shortcut: Shortcut, head: str
) -> nn.Module:
    """A ResNet for small images: a 3×3 stem, and no max pool."""
    layers: dict[str, nn.Module] = {
        "conv1": _convolution(channels, widths[0], 3),
        "bn1": nn.BatchNorm2d(widths[0]),
        "relu": nn.ReLU(inplace=True),
    }
    for stage, width in enumerate(widths):
        inputs = [widths[max(0, stage - 1)], *[width] * (blocks - 1)]
        stack = [ResidualBlock(each, width, shortcut) for each in inputs]
        layers[f"layer{stage + 1}"] = nn.Sequential(*stack)
    layers |= {"pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten()}
    return _in_order(**layers, **{head: nn.Linear(widths[-1], classes)})


CLASSIFIERS: dict[str, Callable[[int, int], nn.Module]] = {
    "convnet-mnist": convnet_mnist,
    "densenet100": densenet100,
    # He et al. 2016, with the names of Yerlan Idelbayev's pytorch_resnet_cifar10.
    "resnet20": partial(
        _resnet, widths=[16, 32, 64], blocks=3, shortcut=PaddedShortcut, head="linear"
    ),
    "openood-resnet18": partial(
        _resnet, widths=[64, 128, 256, 512], blocks=2, shortcut=_projected_shortcut, head="fc"
    ),
}
"""Each is called with the numbers of channels and classes, and returns logits."""
