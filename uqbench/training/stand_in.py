"""A second device for machines that have none. It is as strict as a GPU, and counts the waits.

Its tensors say that they are on PyTorch's "meta" device, and hold a CPU tensor that does the sums.
So it shows where tensors are, and nothing of CUDA's kernels, speed or memory.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

STAND_IN, CPU = torch.device("meta"), torch.device("cpu")
# The host needs their values, to return them, to size the result or to check for an error.
WAITING = {
    "_local_scalar_dense", "equal", "is_nonzero", "allclose", "nonzero", "masked_select",
    "bincount", "_unique2", "unique_dim", "unique_consecutive", "_linalg_check_errors",
    "_linalg_eigh", "_linalg_svd",
}  # fmt: skip
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


class OnTwoDevices(RuntimeError):
    """An operator got tensors from the CPU and from the device."""


@dataclass
class Counts:
    operators: Counter[str] = field(default_factory=Counter)
    """All that were dispatched on the device, views included."""
    waits: list[str] = field(default_factory=list)
    """The operators at which the host would wait for a GPU."""
    copies: int = 0
    """Between the host and the device."""
    draws: int = 0
    """From the device's own random generator."""

    def reset(self) -> None:
        vars(self).update(vars(Counts()))


@contextmanager
def stand_in() -> Iterator[Counts]:
    """Inside the block, `STAND_IN` works as a device."""
    counts = Counts()
    with _as_on_a_gpu(), _Calls(), _Operators(counts):
        yield counts


class Placed(Tensor):
    held: Tensor

    @staticmethod
    def __new__(cls, values: Tensor) -> "Placed":
        layout = values.shape, values.stride(), values.storage_offset()
        placed = Tensor._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=STAND_IN)
        placed.held = values
        return placed

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    is_meta = False

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return _Operators(Counts()).__torch_dispatch__(function, types, args, kwargs)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"{self.held!r} on the stand-in device"

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        copy = Placed(self.held.clone()).requires_grad_(self.requires_grad)
        vars(copy).update({k: v for k, v in vars(self).items() if k != "held"})
        return copy

    def tolist(self) -> Any:
        return self.cpu().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        if not force:
            raise TypeError("A tensor on a GPU cannot become an array. Call .cpu() first.")
        return self.detach().cpu().numpy()


class _Operators(TorchDispatchMode):
    def __init__(self, counts: Counts) -> None:
        super().__init__()
        self.counts = counts

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, function.overloadpacket.__name__
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        placed, target = [x for x in tensors if isinstance(x, Placed)], kwargs.get("device")
        if not placed and target != STAND_IN:
            return function(*args, **kwargs)
        self._judge(function, name, args, kwargs, tensors)
        inner = tree_map(lambda x: x.held if isinstance(x, Placed) else x, (args, kwargs))
        result = function(*inner[0], **inner[1] | ({"device": CPU} if target else {}))
        if target == CPU or (name == "copy_" and not isinstance(args[0], Placed)):
            return result
        given = {id(each.held): each for each in placed} if function._schema.is_mutable else {}

        def place(made: Any) -> Any:
            if not isinstance(made, Tensor):
                return made
            if (own := given.get(id(made))) is None:
                return Placed(made)
            if (own.shape, own.stride()) != (made.shape, made.stride()):  # changed in place
                own.data = Placed(made)
            return own

        return tree_map(place, result)

    def _judge(
        self, function: Any, name: str, args: Any, kwargs: Any, tensors: list[Tensor]
    ) -> None:
        counts, on_host = self.counts, [x for x in tensors if not isinstance(x, Placed)]
        counts.operators[name] += _launches(name, args)
        counts.draws += torch.Tag.nondeterministic_seeded in function.tags
        waits = name in WAITING and not (name == "equal" and args[0].shape != args[1].shape)
        if name in ("_to_copy", "copy_"):
            leaves = kwargs.get("device") == CPU
            moves = bool(on_host) or leaves
            counts.copies += moves
            waits = moves and (leaves or not (kwargs.get("non_blocking") or args[2:] == (True,)))
            on_host = []
        elif name in INDEXING and isinstance(args[0], Placed):
            indices = [x for x in args[1] if x is not None]
            waits = any(x.dtype == torch.bool or not isinstance(x, Placed) for x in indices)
            on_host = [x for x in on_host if not any(x is each for each in indices)]
        elif name.endswith("_like") or name.startswith("new_"):
            on_host = []
        counts.waits += [name] * waits
        written = name.endswith("_") and any(x is args[0] for x in on_host)
        if strays := [x for x in on_host if written or (x.ndim and x.shape != (0,))]:
            raise OnTwoDevices(
                f"Expected all tensors to be on the same device, but {name} got one of the shape "
                f"{tuple(strays[0].shape)} on the CPU beside one on the GPU."
            )


def _launches(name: str, args: Any) -> int:
    """A GPU takes lists in one kernel only if their tensors pair up in shape."""
    lists = [x for x in args if isinstance(x, list) and x and isinstance(x[0], Tensor)]
    layouts = {tuple(each.shape for each in own) for own in lists}
    return len(lists[0]) if name.startswith("_foreach") and len(layouts) > 1 else 1


class _Calls(TorchFunctionMode):
    """For the meta device, PyTorch drops Python's numbers before any operator sees them."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        first = args[0] if args and isinstance(args[0], Placed) else None
        if name == "new_tensor" and first is not None:
            kwargs = {"dtype": first.dtype, "device": STAND_IN} | kwargs
            return self.__torch_function__(torch.tensor, types, args[1:], kwargs)
        if name in ("tensor", "as_tensor") and str(kwargs.get("device")) == STAND_IN.type:
            if first is None:
                return function(*args, **kwargs | {"device": CPU}).to(STAND_IN)
        elif name in ("__getitem__", "__setitem__") and first is not None:
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.tensor(x) if _holds_positions(x) else x for x in parts)
            values = [x if isinstance(x, Tensor) else first.new_full((), x) for x in args[2:]]
            args = (first, index, *values)
        return function(*args, **kwargs)


def _holds_positions(index: object) -> bool:
    return not isinstance(index, Tensor) and hasattr(index, "__len__")


@contextmanager
def _as_on_a_gpu() -> Iterator[None]:
    """PyTorch updates all weights in a few operators, on the devices and types that it knows."""
    from torch.nn.utils import clip_grad
    from torch.optim import optimizer
    from torch.utils import _foreach_utils

    with ExitStack() as patches:
        for module, name, value in (
            (optimizer, "_get_fused_kernels_supported_devices", ["cpu", STAND_IN.type]),
            (clip_grad, "_has_foreach_support", True),
            (_foreach_utils, "_has_foreach_support", True),
        ):
            patches.enter_context(mock.patch.object(module, name, return_value=value))
        yield
