"""Someone else's classifier as one of uqbench's models."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from uqbench.interface.model import Backbone, Classifier, Model, Outputs
from uqbench.messages.errors import BadInput
from uqbench.networks.calling import call, possible_logits
from uqbench.networks.heads import Anatomy, as_linear, deciding_token, find_head, pooled


class _HeadReached(BaseException):
    """Carries the features out of a `forward`, past any handler of errors in it."""


def _stop(layer: nn.Module, given: tuple[Tensor, ...]) -> None:
    raise _HeadReached(pooled(layer, given[0]))


class Headless(nn.Module):
    """Runs a classifier as far as its head, and gives what that would get."""

    def __init__(self, whole: nn.Module, head: str) -> None:
        super().__init__()
        self.whole = whole
        whole.get_submodule(head).requires_grad_(False).register_forward_pre_hook(_stop)

    def forward(self, inputs: Any) -> Tensor:
        try:
            call(self.whole, inputs)
        except _HeadReached as reached:
            return reached.args[0].float()
        raise RuntimeError("The network returned without running its head.")


class Watched(Model):
    """A classifier whose logits are no linear function of its features, run to its end."""

    def __init__(self, whole: nn.Module, anatomy: Anatomy) -> None:
        super().__init__()
        self.whole, self.anatomy = whole, anatomy

    def forward(self, inputs: Any) -> Outputs:
        seen: list[tuple[Tensor, Tensor]] = []
        layer, features = self.whole.get_submodule(self.anatomy.head or ""), None

        def watch(layer: nn.Module, given: tuple[Tensor, ...], made: Tensor) -> None:
            if self.anatomy.head is not None:
                seen.append((given[0].clone(), made))

        with layer.register_forward_hook(watch):
            logits = possible_logits(call(self.whole, inputs))[self.anatomy.place].float()
        if self.anatomy.by_token:
            features = deciding_token(*seen[-1], logits)[0]
        elif seen:
            features = pooled(layer, seen[-1][0])
        if self.anatomy.probabilities:
            logits = logits.clamp_min(torch.finfo(logits.dtype).tiny).log()
        logits = functional.pad(logits, (self.anatomy.classes - logits.shape[1], 0))
        return Outputs(logits[:, :0] if features is None else features.float(), logits)


def as_model(whole: nn.Module, anatomy: Anatomy) -> Model:
    """It takes `whole` over, so give it a copy."""
    if anatomy.head is None or not anatomy.linear:
        return Watched(whole, anatomy).eval()
    head = as_linear(whole.get_submodule(anatomy.head))
    with torch.random.fork_rng(devices=[]):
        model = Classifier(Backbone(Headless(whole, anatomy.head), anatomy.width), anatomy.classes)
    model.head = head
    return model.eval()


def probe(shape: tuple[int, ...]) -> Tensor:
    return torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))


def examined(whole: nn.Module, shape: tuple[int, ...], name: str) -> Anatomy:
    """Of a network that uqbench feeds itself. It is left in eval mode."""
    whole.eval()  # whose result is None where `train` is overridden
    try:
        return find_head(whole, probe(shape))
    except BadInput as error:
        raise BadInput(f"{name}: {error}".replace(" with `head`", " in uqbench.compare")) from error
    except (RuntimeError, AssertionError, ValueError, IndexError) as error:
        raise BadInput(
            f"{name} cannot take inputs of the shape {shape} ({error}). For images, pass --size "
            "with the side that it was made for, as in --size 224."
        ) from error


def as_backbone(whole: nn.Module, shape: tuple[int, ...], name: str) -> Backbone:
    anatomy = examined(whole, shape, name)
    if anatomy.head is not None:
        with torch.no_grad():
            features = Watched(whole, anatomy)(probe(shape)).features
            headless = Headless(whole, anatomy.head)
            if torch.allclose(headless(probe(shape)), features, 1e-3, 1e-5):
                return Backbone(headless.train(), anatomy.width)
    raise BadInput(
        f"{name} must end in a layer that runs once and gives the logits, such as an nn.Linear."
    )
