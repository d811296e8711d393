import pytest
import torch

from uqbench.networks.architecture import Architecture


def backbone(name, shape):
    return Architecture(name=name, shape=shape, classes=10).backbone()


@pytest.mark.parametrize(
    ("name", "shape", "width"),
    [
        ("mlp", (1, 8, 8), 64),
        ("paper-mlp", (2,), 20),
        ("small-cnn", (1, 8, 8), 128),
        ("small-cnn", (3, 15, 33), 128),
        ("paper-cnn", (1, 28, 28), 256),
        ("small-resnet", (3, 32, 32), 128),
        ("small-resnet", (1, 8, 9), 128),
        ("paper-resnet18", (3, 32, 32), 512),
        ("mobilenetv3_small_050", (1, 32, 32), 1024),
    ],
)
def test_the_width_is_what_the_network_gives(name, shape, width):
    network = backbone(name, shape)
    assert network.width == width
    assert network(torch.zeros(2, *shape)).shape == (2, width)


def test_the_papers_cnn_has_the_papers_layers():
    weights = [p.shape for p in backbone("paper-cnn", (1, 28, 28)).parameters() if p.ndim > 1]
    assert weights == [(64, 1, 3, 3), (128, 64, 3, 3), (128, 128, 3, 3), (256, 512)]
