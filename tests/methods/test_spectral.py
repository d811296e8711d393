import pytest
import torch
from torch import nn
from uqbench.methods._spectral import bound_layers

LAYERS = {
    "linear": (lambda: nn.Linear(12, 7), (12,)),
    "convolution": (lambda: nn.Conv2d(2, 3, 3, padding=1), (2, 12, 12)),
    "strided": (lambda: nn.Conv2d(2, 3, 3, 2, 1), (2, 16, 16)),
    "depthwise": (lambda: nn.Conv2d(3, 3, 3, padding=1, groups=3), (3, 12, 12)),
    "dilated": (lambda: nn.Conv2d(1, 3, 3, padding=2, dilation=2), (1, 20, 20)),
    "patches": (lambda: nn.Conv2d(2, 3, 4, 4), (2, 8, 8)),
    "batch norm": (lambda: nn.BatchNorm2d(2), (2, 3, 3)),
}


def stretch(layer, shape):
    """The largest singular value of the whole Jacobian."""
    inputs = torch.zeros(1, *shape)
    jacobian = torch.autograd.functional.jacobian(layer.eval(), inputs, vectorize=True)
    return torch.linalg.matrix_norm(jacobian.reshape(-1, inputs.numel()), 2).item()


@pytest.mark.parametrize("kind", LAYERS)
def test_a_layer_that_grows_is_held_at_the_bound(kind):
    torch.manual_seed(0)
    make, shape = LAYERS[kind]
    layer = make()
    small = stretch(layer, shape)
    bound_layers(layer, 3, batch_norm=True)
    assert stretch(layer, shape) == small
    layer.parametrizations.weight.original.data.normal_(0, 50)
    for _ in range(40):
        layer.train()(torch.randn(4, *shape))
    assert stretch(layer, shape) == pytest.approx(3, rel=0.06)


def test_a_pretrained_layer_above_the_bound_is_left_as_it_is():
    torch.manual_seed(0)
    layer = nn.Linear(4, 4)
    layer.weight.data = weight = torch.diag(torch.tensor([20.0, 5, 1, 1]))
    bound_layers(layer, 3)
    torch.testing.assert_close(layer.weight, weight)


def test_a_layer_that_starts_at_zero_learns_and_is_bounded():
    layer = nn.Linear(4, 4)
    nn.init.zeros_(layer.weight)
    bound_layers(layer, 3)
    (layer(torch.ones(1, 4)) + layer(torch.ones(1, 4))).sum().backward()
    raw = layer.parametrizations.weight.original
    assert raw.grad.equal(torch.full((4, 4), 2.0))
    raw.data += 10
    assert torch.linalg.matrix_norm(layer.weight, 2).item() == pytest.approx(3)


def test_layers_bounded_together_have_the_gradients_of_the_plain_formula():
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 4, 3, 2), nn.BatchNorm2d(4, momentum=0), nn.Conv2d(4, 4, 1, groups=2)
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 5), nn.Linear(5, 2)).double()
    torch.set_default_dtype(torch.float64)
    try:
        bound_layers(network, 2, batch_norm=True)
    finally:
        torch.set_default_dtype(torch.float32)
    lists = [x.parametrizations.weight for x in network if hasattr(x, "parametrizations")]
    for each in lists[:-1]:  # the last stays under its bound
        each.original.data.normal_(0, 5)
    inputs, raw = torch.randn(6, 2, 5, 5).double(), [each.original for each in lists]
    actual = torch.autograd.grad(network(inputs).sin().sum(), raw)
    assert all(each[0].ready is None for each in lists)
    for each in lists:
        each.eval()
    assert [bool(x[0].norm(x.original) > 2) for x in lists] == [True] * 4 + [False]
    torch.testing.assert_close(actual, torch.autograd.grad(network(inputs).sin().sum(), raw))
