"""Each replaced layer, against finite differences and against plain autograd."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.autograd import gradcheck, gradgradcheck
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from uqbench.fast import fast_path

ANY_CNN = nn.Conv2d(1, 1, 1)
CAUSAL = torch.ones(4, 4, dtype=torch.bool).tril()
attend = functional.scaled_dot_product_attention

LAYERS = {
    "convolution": (
        lambda x, w, b: functional.conv2d(x, w, b, padding=1),
        [(2, 2, 4, 4), (3, 2, 3, 3), (3,)],
    ),
    "one-channel convolution": (
        lambda x, w: functional.conv2d(x, w, stride=2, padding=(1, 0)),
        [(2, 1, 6, 5), (3, 1, 3, 2)],
    ),
    "grouped convolution": (
        lambda x, w: functional.conv2d(x, w, groups=2, dilation=2),
        [(2, 4, 4, 4), (2, 2, 2, 2)],
    ),
    "batch norm": (
        lambda x, w, b: functional.batch_norm(x, None, None, w, b, training=True),
        [(3, 2, 3, 2), (2,), (2,)],
    ),
    "batch norm of one pixel": (
        lambda x, w: functional.batch_norm(x, None, None, w, training=True),
        [(5, 3, 1, 1), (3,)],
    ),
    "max pool": (lambda x: functional.max_pool2d(x, 2), [(2, 2, 5, 4)]),
    "overlapping max pool": (
        lambda x: functional.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        [(2, 2, 6, 5)],
    ),
    "hard sigmoid": (lambda x: functional.hardsigmoid(x * 3, inplace=True), [(2, 2, 3, 3)]),
    "attention": (lambda q, k, v: attend(q, k, v, scale=0.3), [(1, 2, 4, 3)] * 3),
    "attention of one tensor": (lambda x: attend(x, x, x, CAUSAL), [(1, 2, 4, 3)]),
    "attention with a learned mask": (lambda x, m: attend(x, x, x, m), [(1, 2, 4, 3), (4, 4)]),
}
each_layer = pytest.mark.parametrize(("layer", "shapes"), LAYERS.values(), ids=LAYERS)


def draw(shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(s, generator=generator).double().requires_grad_() for s in shapes]


def input_gradient(layer, *arguments):
    outputs = layer(*arguments).sin().sum()
    return torch.autograd.grad(outputs, arguments[0], create_graph=True)[0]


def penalty_gradients(layer, arguments):
    gradient = input_gradient(layer, *arguments)
    return layer(*arguments), gradient, torch.autograd.grad(gradient.square().sum(), arguments)


@each_layer
def test_two_derivatives_match_finite_differences(layer, shapes):
    with fast_path(ANY_CNN):
        assert gradcheck(layer, draw(shapes), check_batched_grad=False)
        assert gradgradcheck(layer, draw(shapes))


@each_layer
def test_derivative_of_the_input_gradient_alone_matches_finite_differences(layer, shapes):
    # `gradgradcheck` asks for weight gradients too, which takes another branch.
    with fast_path(ANY_CNN):
        assert gradcheck(lambda *arguments: input_gradient(layer, *arguments), draw(shapes))


@each_layer
def test_values_match_plain_pytorch(layer, shapes):
    with sdpa_kernel(SDPBackend.MATH):
        expected = layer(*draw(shapes))
    with fast_path(ANY_CNN):
        torch.testing.assert_close(layer(*draw(shapes)), expected, rtol=0, atol=1e-12)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    groups=st.integers(1, 2),
    channels=st.integers(1, 2),
    kernel=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    stride=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    padding=st.tuples(st.integers(0, 2), st.integers(0, 2)),
    dilation=st.integers(1, 2),
)
def test_any_convolution_matches_plain_autograd(
    groups, channels, kernel, stride, padding, dilation
):
    def layer(inputs, weight, bias):
        return functional.conv2d(inputs, weight, bias, stride, padding, dilation, groups)

    arguments = draw([(2, groups * channels, 7, 6), (4, channels, *kernel), (4,)])
    expected = penalty_gradients(layer, arguments)
    with fast_path(ANY_CNN):
        actual = penalty_gradients(layer, arguments)
    torch.testing.assert_close(actual, expected, rtol=1e-10, atol=1e-10)


def test_batch_norm_refuses_a_third_derivative_rather_than_get_it_wrong():
    layer, shapes = LAYERS["batch norm"]
    arguments = draw(shapes)
    with fast_path(ANY_CNN):
        first = input_gradient(layer, *arguments)
        with pytest.raises(NotImplementedError, match="third derivative"):
            torch.autograd.grad(first.sum(), arguments[0], create_graph=True)


def test_batch_norm_still_refuses_a_single_value_per_channel():
    with fast_path(ANY_CNN), pytest.raises(ValueError, match="more than 1 value"):
        nn.BatchNorm2d(3)(torch.ones(1, 3, 1, 1))
