"""A function of one tensor, recorded as a graph of only the operators that depend on that tensor.

Methods are plain Python, written with no thought of export: they loop over classes, work in place,
draw noise and factor matrices. So the function is run on a real example, and whatever it computes
from its weights and its seed alone becomes a constant.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode

from uqbench.detector.decompositions import DECOMPOSITIONS
from uqbench.training.randomness import seed_torch

aten = torch.ops.aten
SHAPE_ONLY = {
    aten.empty_like, aten.zeros_like, aten.ones_like, aten.full_like, aten.rand_like,
    aten.randn_like, aten.randint_like, aten.new_empty, aten.new_empty_strided, aten.new_zeros,
    aten.new_ones, aten.new_full,
}  # fmt: skip
"""These take a tensor, and never read its values."""


class Untraceable(Exception):
    """The message says what the function does that a graph cannot."""


class _WithoutGradients(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in (torch.autograd.grad, torch.autograd.backward, Tensor.backward):
            raise Untraceable("it takes a gradient for each input, which ONNX cannot")
        return function(*args, **(kwargs or {}))


def traced(function: Callable[[Tensor], tuple[Tensor, ...]], example: Tensor) -> fx.GraphModule:
    """The graph takes inputs of the example's shape, and gives the function's outputs and one more.

    That says whether each `if` on the input's values would have gone the way that it was recorded.
    """
    options: dict[str, Any] = {"_error_on_data_dependent_ops": False}
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        with _WithoutGradients():
            function(example.clone())  # which also fills any caches that the function keeps
        seed_torch(0, example.device)
        recorded = make_fx(lambda inputs: function(inputs), **options)(example.clone())
        pure = torch.func.functionalize(recorded)
        recorded = make_fx(lambda inputs: pure(inputs), DECOMPOSITIONS, **options)(example.clone())
        seed_torch(0, example.device)  # as before each batch, so that the noise is the same
        return _Folding(recorded).fold(example.clone())


class _Folding(fx.Interpreter):
    """Runs a graph without mutations, and copies the part that depends on its input."""

    def __init__(self, recorded: fx.GraphModule) -> None:
        super().__init__(recorded)
        self.extra_traceback = False
        self.folded, self.constants = fx.Graph(), nn.Module()
        self.varying: dict[fx.Node, fx.Node] = {}
        self.stored: dict[object, tuple[fx.Node, Tensor]] = {}
        self.on_course = self.constant(torch.ones((), dtype=torch.bool))

    def fold(self, example: Tensor) -> fx.GraphModule:
        self.run(example)
        self.folded.eliminate_dead_code()
        return fx.GraphModule(self.constants, self.folded).eval()

    def run_node(self, n: fx.Node) -> Any:
        value = super().run_node(n)
        reads = any(each in self.varying for each in n.all_input_nodes)
        if n.op == "output":
            outputs: Any = n.args[0]
            self.folded.output((*map(self.copied, outputs), self.on_course))
        elif n.op == "placeholder":
            self.varying[n] = self.folded.placeholder("inputs")
        elif not reads or getattr(n.target, "overloadpacket", None) in SHAPE_ONLY:
            pass
        elif torch.Tag.data_dependent_output in getattr(n.target, "tags", ()):
            self.expect(n, value)
        elif _draws_noise(n):
            raise Untraceable("it draws noise whose distribution depends on the input")
        else:
            self.varying[n] = self.folded.node_copy(n, self.copied)
            self.varying[n].meta = {}
        return value

    def expect(self, node: fx.Node, value: object) -> None:
        """Python has read `value` from the input, and the rest of the graph relies on it."""
        if not isinstance(value, bool):
            raise Untraceable("it turns a tensor into a Python number, as .item() and float() do")
        call, read = self.folded.call_function, node.all_input_nodes
        found = self.copied(read[0])
        if node.target is aten.equal.default:
            if self.env[read[0]].shape != self.env[read[-1]].shape:
                return
            found = call(aten.eq.Tensor, (found, self.copied(read[-1])))
        found = call(aten.all.default, (found,))
        found = found if value else call(aten.logical_not.default, (found,))
        self.on_course = call(aten.logical_and.default, (self.on_course, found))

    def copied(self, node: fx.Node) -> fx.Node:
        return self.varying[node] if node in self.varying else self.constant(self.env[node])

    def constant(self, value: Tensor) -> fx.Node:
        """Stored once, however many passes use it."""
        key = (value.data_ptr(), value.shape, value.stride(), value.dtype)
        if key not in self.stored:
            name = f"constant_{len(self.stored)}"
            self.constants.register_buffer(name, value.detach().contiguous().clone())
            self.stored[key] = self.folded.get_attr(name), value  # whose address must stay taken
        return self.stored[key][0]


def _draws_noise(node: fx.Node) -> bool:
    """Attention has the tag for its dropout, which is off in eval mode."""
    tagged = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return tagged and "attention" not in str(node.target)
