"""Lets other people's networks run on channels-last tensors."""

from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode


class LenientViews(TorchFunctionMode):
    """`x.view(len(x), -1)` takes PyTorch's usual order in memory. Where that fails, this copies."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        try:
            return function(*args, **(kwargs or {}))
        except RuntimeError:
            if function not in (Tensor.view, Tensor.view_as):
                raise
        return function(args[0].contiguous(), *args[1:], **(kwargs or {}))
