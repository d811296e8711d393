"""A detector for texts as a module that takes any number of tokens.

A method is recorded on inputs of one shape. So its encoders are left out of the recording, and are
exported beside it with a length that may vary.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from uqbench.detector.detector import Detector
from uqbench.detector.tracing import Untraceable, traced
from uqbench.interface.model import TakesTokens

_INSIDE = "it works inside the text encoder, which the graph takes as a whole"


class OnTokens(nn.Module):
    """It gives what a module from `traced` does."""

    def __init__(self, detector: Detector, example: Tensor) -> None:
        super().__init__()
        assert detector.record.preprocessing is not None
        self.kind = detector.record.preprocessing
        layers = (layer for network in detector.networks for layer in network.modules())
        self.encoders = nn.ModuleList(x.eval() for x in layers if isinstance(x, TakesTokens))
        if {"layers", "inputs"} & {*detector.needs}:
            raise Untraceable(_INSIDE)

        def decide(features: Tensor) -> tuple[Tensor, ...]:
            with ExitStack() as stack:
                for at, encoder in enumerate(self.encoders):
                    stack.enter_context(_answering(encoder, features[at]))
                return tuple(detector.forward(example))

        with torch.no_grad():
            self.recorded = traced(decide, self._features(example))

    def forward(self, tokens: Tensor) -> tuple[Tensor, ...]:
        *scores, accepted, on_course = self.recorded(self._features(tokens))
        for _, found in self.kind.faults(tokens, None):
            accepted = accepted & ~found
        return *scores, accepted, on_course

    def _features(self, tokens: Tensor) -> Tensor:
        return torch.stack([encoder(tokens) for encoder in self.encoders])


@contextmanager
def _answering(encoder: nn.Module, features: Tensor) -> Iterator[None]:
    """A second pass would differ from the first in some way, such as by dropout."""
    answers = [features]

    def forward(inputs: Tensor) -> Tensor:
        if not answers:
            raise Untraceable(_INSIDE)
        return answers.pop().clone()

    vars(encoder)["forward"] = forward
    try:
        yield
    finally:
        del vars(encoder)["forward"]
