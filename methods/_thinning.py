"""Passes under dropout that skip the dropped channels.

A batch shares each pass's masks, so a dropped channel need be neither computed nor read. At a rate
of 0.5 that leaves a quarter of the arithmetic. The layers before the first dropout run only once.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from uqbench import Query

from .mc_dropout import DropoutNetwork

_CHANNEL_BY_CHANNEL = (nn.ReLU, nn.MaxPool2d, nn.Flatten)


def thinned_logits(network: DropoutNetwork, query: Query, count: int) -> Tensor:
    """What `network.sample` gives, from the same random numbers."""
    if not (found := _blocks(network)):
        return network.sample(query, count)
    start, blocks = found
    shared = start(query.inputs)
    rates = [network.hidden_rate] * (len(blocks) - 1) + [network.rate]
    passes = []
    for _ in range(count):
        kept = [_kept(layer, rate) for (layer, _), rate in zip(blocks, rates, strict=True)]
        kept.append(torch.arange(network.head.out_features))
        passes.append(_thinned(blocks, shared, kept, rates))
    return torch.stack(passes)


Block = tuple[nn.Conv2d | nn.Linear, nn.Sequential]
"""A layer with dropout before it, and all that follows up to the next."""


def _blocks(network: DropoutNetwork) -> tuple[nn.Sequential, list[Block]] | None:
    """None unless each layer's output channels are the next one's input channels."""
    chain = network.backbone.layers
    if type(chain) is not nn.Sequential or not network.drops_hidden:
        return None
    layers = [*chain, network.head]
    weighted = [(at, x) for at, x in enumerate(layers) if isinstance(x, nn.Conv2d | nn.Linear)]
    plain = all(type(each) in (nn.Conv2d, nn.Linear, *_CHANNEL_BY_CHANNEL) for each in layers)
    if not plain or not isinstance(weighted[0][1], nn.Conv2d):
        return None  # the steps of a small perceptron cost more than its arithmetic
    shapes = [layer.weight.shape for _, layer in weighted]
    if any(before[0] != after[1] for before, after in pairwise(shapes)):
        return None
    if any(getattr(layer, "groups", 1) > 1 or layer.bias is None for _, layer in weighted):
        return None
    ends = [at for at, _ in weighted[2:]] + [len(layers)]
    blocks = [
        (layer, nn.Sequential(*layers[at + 1 : end]))
        for (at, layer), end in zip(weighted[1:], ends, strict=True)
    ]
    return nn.Sequential(*layers[: weighted[1][0]]), blocks


def _kept(layer: nn.Conv2d | nn.Linear, rate: float) -> Tensor:
    mask = torch.empty(layer.weight.shape[1], dtype=layer.weight.dtype).bernoulli_(1 - rate)
    return mask.nonzero()[:, 0]


def _thinned(blocks: list[Block], shared: Tensor, kept: list[Tensor], rates: list[float]) -> Tensor:
    # A layer cannot have no channels. Then its first stands in, with weights of zero.
    scales = [bool(len(own)) / (1 - rate) for own, rate in zip(kept, rates, strict=False)]
    kept = [(x if len(x) else x.new_zeros(1)).to(shared.device, non_blocking=True) for x in kept]
    # A product picks channels five times as fast as an index does, and leaves them last in memory.
    picks = torch.eye(shared.shape[1], dtype=shared.dtype, device=shared.device)[:, kept[0]]
    values = (shared.movedim(1, -1) @ picks).movedim(-1, 1)
    for (layer, following), inputs, outputs, scale in zip(
        blocks, kept, kept[1:], scales, strict=False
    ):
        assert layer.bias is not None
        weight = layer.weight.index_select(0, outputs).index_select(1, inputs).mul_(scale)
        if isinstance(layer, nn.Conv2d):
            values = layer._conv_forward(values, weight, layer.bias[outputs])
        else:
            values = functional.linear(values, weight, layer.bias[outputs])
        values = following(values)
    return values
