"""Backbones: the built-in networks, and timm's by name."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

from torch import nn

from uqbench.interface.model import Backbone
from uqbench.messages.errors import BadInput

Shape = tuple[int, ...]  # (channels, height, width) or (features,)
IDENTITY = "identity"  # takes the inputs for the features of a frozen backbone


def mlp(shape: Shape, width: int, last_relu: bool) -> Backbone:
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in pairwise([math.prod(shape), width, width, width]):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return Backbone(nn.Sequential(*(layers if last_relu else layers[:-1])), width)


def _check_side(shape: Shape) -> None:
    _, height, width = shape
    if min(height, width) < 8:
        raise BadInput(
            f"The CNNs need images of 8 pixels a side or more, not {height}×{width}. "
            "Pass --size 8 or more, or --backbone mlp."
        )


def cnn(shape: Shape, base: int) -> Backbone:
    """At base 64, the DUQ paper's network for FashionMNIST."""
    channels, height, width = shape
    _check_side(shape)
    layers: list[nn.Module] = []
    for block, outputs in enumerate([base, 2 * base, 2 * base]):
        # The paper leaves the last block unpadded, which tiny images have no room for.
        padding = int(block < 2 or min(height, width) < 4)
        # Pooling first gives what ReLU first would, from a quarter of the values.
        layers += [
            nn.Conv2d(channels, outputs, 3, padding=padding),
            nn.BatchNorm2d(outputs),
            nn.MaxPool2d(2),
            nn.ReLU(),
        ]
        channels, height, width = outputs, height // 2 + padding - 1, width // 2 + padding - 1
    layers += [nn.Flatten(), nn.Linear(channels * height * width, 4 * base), nn.ReLU()]
    return Backbone(nn.Sequential(*layers), 4 * base)


def bald_cnn(shape: Shape) -> Backbone:
    """The network for MNIST of Kirsch et al. 2019, without its dropout, which a method adds."""
    channels, *sides = shape
    if min(sides) < 16:
        raise BadInput("bald-cnn needs images of 16 pixels a side or more. Pass --size 16 or more.")
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([channels, 32, 64]):
        layers += [nn.Conv2d(inputs, outputs, 5), nn.MaxPool2d(2), nn.ReLU()]
        sides = [(side - 4) // 2 for side in sides]
    # Their linear layer, as a convolution, so that dropout before it takes whole channels.
    layers += [nn.Conv2d(64, 128, (sides[0], sides[1])), nn.ReLU(), nn.Flatten()]
    return Backbone(nn.Sequential(*layers), 128)


def resnet18(shape: Shape) -> Backbone:
    """ResNet-18 for small images: a 3×3 stem and no max pool."""
    import torchvision  # which takes seconds

    network = torchvision.models.resnet18()
    network.conv1 = nn.Conv2d(shape[0], 64, 3, padding=1, bias=False)
    network.maxpool = network.fc = nn.Identity()
    return Backbone(network, 512)


def small_resnet(shape: Shape) -> Backbone:
    """Three of ResNet-18's blocks, narrower and on half the side: a fortieth of its arithmetic."""
    from torchvision.models.resnet import BasicBlock  # which takes seconds

    _check_side(shape)
    layers: list[nn.Module] = [
        nn.Conv2d(shape[0], 32, 3, padding=1, bias=False),
        nn.MaxPool2d(2),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        BasicBlock(32, 32),
    ]
    for inputs, outputs in pairwise([32, 64, 128]):
        shortcut = nn.Conv2d(inputs, outputs, 1, stride=2, bias=False), nn.BatchNorm2d(outputs)
        layers.append(BasicBlock(inputs, outputs, stride=2, downsample=nn.Sequential(*shortcut)))
    return Backbone(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()), 128)


FOR_FEATURES: dict[str, Callable[[Shape], Backbone]] = {
    IDENTITY: lambda shape: Backbone(nn.Flatten(), math.prod(shape)),
    "mlp": partial(mlp, width=64, last_relu=True),
    "paper-mlp": partial(mlp, width=20, last_relu=False),
}
BUILT_IN: dict[str, Callable[[Shape], Backbone]] = {
    **FOR_FEATURES,
    "small-cnn": partial(cnn, base=32),
    "paper-cnn": partial(cnn, base=64),
    "bald-cnn": bald_cnn,
    "small-resnet": small_resnet,
    "paper-resnet18": resnet18,
}
