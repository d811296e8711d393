"""A network's pass as a list of PyTorch calls, which can be rewritten and run on other inputs."""

import operator
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from uqbench.fast.path import is_ordinary_autograd

# These tell Python about a tensor, but nothing of its values.
ABOUT_FORM = {
    "__get__", "__len__", "dim", "size", "numel", "stride", "is_contiguous", "is_floating_point",
}  # fmt: skip


class Recorder(TorchFunctionMode):
    """Watches one pass, and changes nothing in it.

    It gives up if Python reads a value, as a branch on the input does, or if a tensor comes from
    anywhere but the inputs, the model or a call that it saw. What comes from the model's own
    tensors alone is kept as a constant.
    """

    def __init__(self, model: nn.Module, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self._graph, self._whole = fx.Graph(), True
        attributes = (each for layer in model.modules() for each in vars(layer).values())
        own = chain(model.parameters(), model.buffers(), attributes)
        self._constants: dict[int, tuple[Tensor, int]] = {}
        self._keep(own)
        self._nodes = WeakIdKeyDictionary()
        for each in inputs:
            self._note(each, self._graph.placeholder("inputs"))

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        made = function(*args, **(kwargs := kwargs or {}))
        if self._whole:
            try:
                with torch._C.DisableTorchFunction():
                    self._record(function, args, kwargs, made)
            except Exception:  # as for a nested tensor, which has no shape
                self._whole = False
        return made

    def graph(self, outputs: Sequence[Tensor]) -> fx.Graph | None:
        """Whose nodes hold the "shape" and the "dtype" of their tensors. None if it gave up."""
        self._graph.output([self._argument(each) for each in outputs])
        unchanged = all(each._version == first for each, first in self._constants.values())
        return self._graph if self._whole and unchanged else None

    def _record(self, function: Any, args: Any, kwargs: Any, made: Any) -> None:
        name, parts = getattr(function, "__name__", ""), made if isinstance(made, tuple) else [made]
        read = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        if not (name == "__setitem__" or (parts and all(isinstance(x, Tensor) for x in parts))):
            self._whole &= name in ABOUT_FORM or not read
            return
        if read and all(id(each) in self._constants for each in read):
            self._keep(parts)
            return
        self._whole &= is_ordinary_autograd() and not torch.is_grad_enabled()
        args, kwargs = fx.node.map_aggregate((args, kwargs), self._argument)
        node = self._graph.create_node("call_function", function, args, kwargs, name="call")
        if isinstance(made, Tensor):
            self._note(made, node)
        for at, part in enumerate(made if isinstance(made, tuple) else ()):
            self._note(part, self._graph.call_function(operator.getitem, (node, at)))

    def _argument(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        known = value in self._nodes or id(value) in self._constants
        self._whole &= known and type(value) in (Tensor, nn.Parameter)
        return self._nodes.get(value, value)

    def _keep(self, values: Iterable[Any]) -> None:
        for each in values:
            if isinstance(each, Tensor) and not each.is_inference():  # which counts no changes
                self._constants.setdefault(id(each), (each, each._version))

    def _note(self, tensor: Tensor, node: fx.Node) -> None:
        self._nodes[tensor] = node
        node.meta.update(shape=tensor.shape, dtype=tensor.dtype)


class Replay:
    """It raises if a shape differs from the recorded one, since Python may have read that."""

    def __init__(self, graph: fx.Graph) -> None:
        spent = fx.Interpreter(nn.Module(), graph=graph).user_to_last_uses
        self._steps = [(x, _filler(x), x.meta.get("shape"), spent.get(x, [])) for x in graph.nodes]

    def __call__(self, inputs: Sequence[Tensor]) -> list[Any]:
        values: dict[fx.Node, Any] = {}
        given = iter(inputs)
        with torch._C.DisableTorchFunction():
            for node, fill, shape, spent in self._steps:
                args, kwargs = fill(values)
                if node.op == "output":
                    break
                made = node.target(*args, **kwargs) if callable(node.target) else next(given)
                if shape is not None and made.shape != shape:
                    raise RuntimeError("The pass takes another course on these inputs.")
                values[node] = made
                for each in spent:
                    del values[each]
        return args[0]


def _filler(node: fx.Node) -> Callable[[dict[fx.Node, Any]], Any]:
    """Gives its arguments from the nodes' values. Most calls read only their first from those."""
    args, kwargs, nodes = node.args, dict(node.kwargs), list[fx.Node]()
    fx.map_arg((args[1:], kwargs), nodes.append)
    if args and isinstance(first := args[0], fx.Node) and not nodes:
        return lambda values: ((values[first], *args[1:]), kwargs)
    return lambda values: fx.map_arg((args, kwargs), values.__getitem__)
