"""As much of a model as a classifier's outputs can give."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from uqbench.interface.model import Model, Outputs


class OutputsModel(Model):
    """It takes rows of features followed by their logits, and may know the head between them."""

    def __init__(self, width: int, head: Sequence[Any] | None) -> None:
        super().__init__()
        self.width = width
        if head:
            weight, bias = (torch.as_tensor(each).clone() for each in head)
            self.head = nn.Linear(width, len(weight), device="meta")
            self.head.load_state_dict({"weight": weight, "bias": bias}, assign=True)
        self.eval()

    def forward(self, inputs: Tensor) -> Outputs:
        return Outputs(inputs[:, : self.width].clone(), inputs[:, self.width :].clone())
