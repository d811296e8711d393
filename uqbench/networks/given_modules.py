"""A module that a Python caller gives. uqbench runs a copy, once that has matched the module."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property, partial
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from uqbench.inputs.outputs.checking import Form
from uqbench.inputs.tensors.scales import Scale
from uqbench.inputs.tensors.torch_datasets import TorchData
from uqbench.interface.model import Model
from uqbench.messages.errors import BadInput
from uqbench.networks.adapters import anatomy_of, as_model
from uqbench.networks.agreement import FAILURES, agree, confirm, returned_by
from uqbench.networks.calling import at_least_two, float_type, taken_by
from uqbench.networks.copying import borrowed, copied
from uqbench.networks.given_estimators import EstimatorUse
from uqbench.networks.heads import Anatomy
from uqbench.networks.padding import padding_token
from uqbench.networks.witness import KEPT_LOGITS, Witness
from uqbench.store.tensors import state_digest

_ACROSS_MACHINES = 0.01  # of the largest logit


class GivenClassifier(BaseModel):
    """A classifier that the detector's caller keeps."""

    weights: str | None = None
    """A hash of the module's. None if the detector takes outputs, and needs no module."""
    anatomy: Anatomy | None = None
    estimator: EstimatorUse | None = None
    """Set if it is a scikit-learn estimator, which `weights` is then the hash of."""
    shape: tuple[int, ...]
    """Of one input, or empty if an input is not one tensor."""
    probabilities: bool = False
    """Whether the outputs that it takes hold probabilities in place of logits."""
    form: Form | None = None
    """Of those outputs, where that is known."""
    witness: Witness | None = None
    scales: dict[str, Scale] = {}
    """Of each image in the inputs that it was fitted on."""
    length: int | None = None
    """That of those inputs with their padding, if the module's logits depend on it."""
    fine_steps: bool = False
    """Whether a method moves the inputs of a half-precision module before they are rounded."""
    stored: bool = True
    """Whether the detector holds weights of its own for it: a head, or what fitting changed."""


class GivenModule:
    def __init__(self, module: Any, device: torch.device) -> None:
        if not isinstance(module, nn.Module):
            raise BadInput(
                f"The model must be an nn.Module or a scikit-learn classifier, not "
                f"{type(module).__name__}. For a model of another framework, pass each set as "
                "uqbench.Outputs(features, logits, labels)."
            )
        if isinstance(module, torch.jit.ScriptModule):
            raise BadInput(
                "A TorchScript module hides its layers. Pass the nn.Module that it was made from, "
                "or its outputs: train=uqbench.Outputs(features, logits, labels)."
            )
        self._given = _unwrapped(module)
        self.whole, self.device = copied(self._given), device
        self.whole.to(device)
        self.whole.eval()
        self.name = type(self.whole).__name__
        self.dtype = torch.promote_types(float_type(self.whole), torch.float32)

    @cached_property
    def weights(self) -> str:
        """A hash of them."""
        state = self.whole.state_dict().items()
        return state_digest({k: v.contiguous() for k, v in state if isinstance(v, Tensor)})

    def examine(self, inputs: Any, head: str | nn.Module | None) -> Anatomy:
        names = {layer: name for name, layer in self._given.named_modules()}
        if not isinstance(head, str | None) and not any(head is each for each in names):
            raise BadInput("`head` must be one of the model's layers, or its name, such as 'fc'.")
        name = names[head] if isinstance(head, nn.Module) else head
        inputs = at_least_two(inputs)
        with self._beside_the_given():
            try:
                anatomy = anatomy_of(self.whole, self.fed(inputs), name)
            except FAILURES as error:
                # If the fault is in the model or the inputs, and not in the copy, this says so.
                with self.taking(inputs, "the first inputs"):
                    anatomy_of(self._given, self._for_the_given(inputs), name)
                raise self._unfaithful("fails where the model itself does not") from error
            self._require_faithful(anatomy, inputs)
        return anatomy

    def witness(self, anatomy: Anatomy, like: Any) -> Witness | None:
        """None if the module cannot take made-up inputs of that form."""
        with suppress(*FAILURES), torch.no_grad():
            witness = Witness.like(like)
            logits = returned_by(self.whole, anatomy, self.fed(witness.inputs()))
            return Witness(parts=witness.parts, logits=logits[:, :KEPT_LOGITS].tolist())
        return None

    def recognise(self, anatomy: Anatomy, witness: Witness) -> None:
        """Refuse a module that has the right weights, and yet gives other logits than it did."""
        inputs = witness.inputs()
        with self._beside_the_given(), self.taking(inputs, "inputs like those it was fitted on"):
            logits = self._require_faithful(anatomy, inputs)[:, :KEPT_LOGITS]
        if not agree(logits, torch.tensor(witness.logits), anatomy, _ACROSS_MACHINES):
            raise BadInput(
                "This model has the weights that the detector was fitted on, but gives other "
                "logits, so the threshold would not hold. Its code or its settings differ, as "
                "with an adapter that is switched off. Build it as it was, or fit again."
            )
        with torch.no_grad():
            rebuilt = self.model(anatomy)(self.fed(inputs)).logits
        confirm(self.whole, anatomy, self.fed(inputs), rebuilt, "a trial input")

    @contextmanager
    def _beside_the_given(self) -> Iterator[None]:
        """The block in which the caller's own module may run."""
        # A part that is compiled would take minutes over these few inputs.
        compiled = "torch._dynamo" in sys.modules
        eager = torch.compiler.set_stance("force_eager") if compiled else nullcontext()
        with eager, borrowed(self._given), torch.no_grad():
            yield

    def _for_the_given(self, inputs: Any) -> Any:
        self._given.eval()
        places = (each.device for each in self._given.parameters())
        return self.fed(inputs, next(places, torch.device("cpu")))

    def _require_faithful(self, anatomy: Anatomy, inputs: Any) -> Tensor:
        # The copy goes first, so that it cannot read what the other has just left behind.
        ours = returned_by(self.whole, anatomy, self.fed(inputs))
        if not agree(ours, returned_by(self._given, anatomy, self._for_the_given(inputs)), anatomy):
            raise self._unfaithful("gives other logits than the model itself")
        return ours

    def _unfaithful(self, how: str) -> BadInput:
        return BadInput(
            f"uqbench works on a copy of {self.name}, which {how}. A hook or a function in it "
            "reaches the original, or something random, from outside the model. Make that a method "
            "of the model, or pass each set as uqbench.Outputs(features, logits, labels)."
        )

    @contextmanager
    def taking(self, inputs: Any, name: str) -> Iterator[None]:
        """Blames the module's errors on these inputs."""
        try:
            yield
        except (BadInput, torch.OutOfMemoryError):
            raise
        except FAILURES as error:
            given = tree_map(lambda x: f"{x.dtype} {tuple(x.shape)}", inputs)
            raise BadInput(
                f"{self.name} fails on {name}, {given}: {str(error).rstrip('.')}. Every set must "
                "already be preprocessed as the model takes it."
            ) from error

    def fed(self, inputs: Any, device: torch.device | None = None) -> Any:
        """A copy on the module's device, with floats in its type or in float32 if that is finer."""

        def moved(values: Tensor) -> Tensor:
            dtype = self.dtype if values.is_floating_point() else None
            return values.detach().to(device or self.device, dtype, copy=True)

        return tree_map(moved, inputs)

    @cached_property
    def _padding_token(self) -> int:
        return padding_token(self.whole) or 0

    def reads(self, given: Any, name: str) -> TorchData:
        select = partial(taken_by, self.whole)
        return TorchData(given, name, select, self.device, self._padding_token)

    @property
    def class_names(self) -> list[str]:
        """In the order of the logits, if it has a Hugging Face configuration that names them."""
        layers = self.whole.modules()
        found = (getattr(getattr(each, "config", None), "id2label", None) for each in layers)
        names = next((each for each in found if isinstance(each, dict)), {})
        return [str(names[key]) for key in sorted(names, key=int)]

    def model(self, anatomy: Anatomy) -> Model:
        """A new copy."""
        return as_model(copied(self.whole), anatomy)


def _unwrapped(module: nn.Module) -> nn.Module:
    while True:
        if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
            module = module.module
        elif "_orig_mod" in module._modules:  # of torch.compile
            module = module.get_submodule("_orig_mod")
        else:
            return module
