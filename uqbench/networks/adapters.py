"""Someone else's classifier as one of uqbench's models."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from uqbench.inputs.tensors.torch_datasets import count_of, rows_of
from uqbench.interface.model import Backbone, Classifier, Model, Outputs
from uqbench.messages.errors import BadInput
from uqbench.networks.agreement import FAILURES, require_own_batch, require_repeatable, rounding_of
from uqbench.networks.calling import at_least_two, call, possible_logits
from uqbench.networks.heads import Anatomy, as_linear, deciding_token, find_head, pooled
from uqbench.networks.padding import find_padding


class _HeadReached(BaseException):
    """Carries the features out of a `forward`, past any handler of errors in it."""


def _stop(layer: nn.Module, given: tuple[Tensor, ...]) -> None:
    raise _HeadReached(pooled(layer, given[0]))


class Headless(nn.Module):
    """Runs a classifier as far as its head, and gives what that would get."""

    def __init__(self, whole: nn.Module, anatomy: Anatomy) -> None:
        super().__init__()
        self.whole, self.in_pairs = whole, anatomy.in_pairs
        head = whole.get_submodule(anatomy.head or "")
        head.requires_grad_(False).register_forward_pre_hook(_stop)

    def forward(self, inputs: Any) -> Tensor:
        try:
            call(self.whole, at_least_two(inputs) if self.in_pairs else inputs)
        except _HeadReached as reached:
            features = reached.args[0].float()
            return features[: count_of(inputs)] if self.in_pairs else features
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
            batch = at_least_two(inputs) if self.anatomy.in_pairs else inputs
            logits = possible_logits(self.whole, batch)[self.anatomy.place].float()
        if self.anatomy.by_token:
            features = deciding_token(*seen[-1], logits)[0]
        elif seen:
            features = pooled(layer, seen[-1][0])
        if self.anatomy.probabilities:
            logits = logits.clamp_min(torch.finfo(logits.dtype).tiny).log()
        logits = functional.pad(logits, (self.anatomy.classes - logits.shape[1], 0))
        outputs = Outputs(logits[:, :0] if features is None else features.float(), logits)
        return outputs if batch is inputs else outputs.take(slice(1))


def as_model(whole: nn.Module, anatomy: Anatomy) -> Model:
    """It takes `whole` over, so give it a copy."""
    model: Model = Watched(whole, anatomy)
    if anatomy.head is not None and anatomy.linear:
        head = as_linear(whole.get_submodule(anatomy.head), anatomy)
        with torch.random.fork_rng(devices=[]):
            model = Classifier(Backbone(Headless(whole, anatomy), anatomy.width), anatomy.classes)
        model.head = head
    model.token_padding = anatomy.padding
    return model.eval()


@torch.no_grad()
def anatomy_of(whole: nn.Module, inputs: Any, head: str | None = None) -> Anatomy:
    """Refuses a module, in eval mode, whose logits depend on more than each input itself."""
    inputs = at_least_two(inputs)
    anatomy = find_head(whole, inputs, head)
    logits, rounding = rounding_of(whole, inputs, anatomy.place)
    anatomy = replace(anatomy, rounding=rounding)
    require_repeatable(whole, anatomy, inputs, logits)
    require_own_batch(whole, anatomy, inputs, logits)
    in_pairs = True
    with suppress(*FAILURES):
        alone = Watched(whole, anatomy)(rows_of(inputs, slice(1)))
        shapes = alone.features.shape, alone.logits.shape
        in_pairs = shapes != ((1, anatomy.width), (1, anatomy.classes))
    return replace(anatomy, in_pairs=in_pairs, padding=find_padding(whole, anatomy, inputs))


def probe(shape: tuple[int, ...]) -> Tensor:
    return torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))


def examined(whole: nn.Module, shape: tuple[int, ...], name: str) -> Anatomy:
    """Of a network that uqbench feeds itself. It is left in eval mode."""
    whole.eval()  # whose result is None where `train` is overridden
    try:
        return anatomy_of(whole, probe(shape))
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
            headless = Headless(whole, anatomy)
            if torch.allclose(headless(probe(shape)), features, 1e-3, 1e-5):
                return Backbone(headless.train(), anatomy.width)
    raise BadInput(
        f"{name} must end in a layer that runs once and gives the logits, such as an nn.Linear."
    )
