"""Rewrites a recorded pass, so that a CPU goes over each activation fewer times.

A convolution takes in the batch normalisation and the ReLU that alone read its result, and a
residual is added to that result in place. Weights are laid out for oneDNN only once.
"""

from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from uqbench.fast import products
from uqbench.fast.convolution import both_axes, channels_last, conv2d_in_channels_last

RELU = {functional.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_}


def can_fold(model: nn.Module) -> bool:
    convolves = any(isinstance(each, nn.Conv2d) for each in model.modules())
    on_cpu = convolves and all(each.is_cpu for each in model.parameters())
    return on_cpu and torch.backends.mkldnn.is_available()


def folded(graph: fx.Graph) -> fx.Graph:
    for node in graph.nodes:
        if node.target is functional.linear:
            _pack(node)
        elif node.target is functional.max_pool2d and _halves(node):
            node.target, node.args, node.kwargs = _halved, node.args[:1], {}
        elif node.target is torch.conv2d:
            node.target = conv2d_in_channels_last
            if _is_usual(node):
                _fold(node)
    return graph


def _is_usual(convolution: fx.Node) -> bool:
    """As `nn.Conv2d` calls it, on a batch in float32."""
    arguments, about = convolution.args, convolution.meta
    plain = len(arguments) == 7 and not isinstance(arguments[4], str)
    return plain and len(about["shape"]) == 4 and about["dtype"] == torch.float32


def _fold(node: fx.Node) -> None:
    inputs, weight, bias, *window, groups = tuple[Any, ...](node.args)
    activation = "none"
    if (norm := _only_reader(node)) and norm.target is functional.batch_norm:
        given: Any = norm.kwargs
        parts: Any = weight, bias, *norm.args[1:], given["eps"], given["weight"], given["bias"]
        if not (given["training"] or any(isinstance(each, fx.Node) for each in parts)):
            weight, bias = (each.detach() for each in nn.utils.fuse_conv_bn_weights(*parts))
            _take_in(node, norm)
    if (reader := _only_reader(node)) and reader.target in RELU:
        activation = "relu"
        _take_in(node, reader)
    elif reader and reader.target is Tensor.add and reader.meta == node.meta and not reader.kwargs:
        first, second = reader.args
        reader.target, reader.args = Tensor.add_, (node, second if first is node else first)
    stride, padding, dilation = map(both_axes, window)
    if isinstance(weight, Tensor) and isinstance(inputs, fx.Node):
        sweep = padding, stride, dilation, groups, inputs.meta["shape"]
        weight = torch.ops.mkldnn._reorder_convolution_weight(channels_last(weight), *sweep)
    node.target = _convolve
    node.args = inputs, weight, bias, padding, stride, dilation, groups, activation, [], ""


def _pack(node: fx.Node) -> None:
    """A linear layer's weights, in the order in which oneDNN reads them."""
    inputs, weight, bias = tuple[Any, ...]((*node.args, None, None)[:3])
    usual = isinstance(inputs, fx.Node) and isinstance(weight, Tensor) and not node.kwargs
    if usual and products.ONE_DNN and weight.ndim == 2 and weight.dtype == torch.float32:
        rows = inputs.meta["shape"][:-1].numel()
        packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), rows)
        node.target = torch.ops.mkldnn._linear_pointwise.default
        node.args = inputs, packed, bias, "none", [], ""


def _halves(pooling: fx.Node) -> bool:
    """As `nn.MaxPool2d(2)` calls it."""
    usual = {"stride": 2, "padding": 0, "dilation": 1, "ceil_mode": False, "return_indices": False}
    return pooling.args[1:] == (2,) and pooling.kwargs == usual


def _halved(inputs: Tensor) -> Tensor:
    """PyTorch's own pooling also notes where each maximum is, which only a gradient needs."""
    rows = torch.maximum(inputs[..., :-1:2, :], inputs[..., 1::2, :])
    return torch.maximum(rows[..., :-1:2], rows[..., 1::2])


def _convolve(inputs: Tensor, *arguments: object) -> Tensor:
    return torch.ops.mkldnn._convolution_pointwise.default(channels_last(inputs), *arguments)


def _only_reader(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _take_in(node: fx.Node, reader: fx.Node) -> None:
    reader.replace_all_uses_with(node)
    node.graph.erase_node(reader)
