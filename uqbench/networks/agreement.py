"""Checks that an input's logits are the same each time, in any batch, and through its head."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from uqbench.inputs.tables import some
from uqbench.inputs.tensors.torch_datasets import count_of, rows_of
from uqbench.messages.errors import BadInput
from uqbench.networks.calling import AS_A_LIST, at_least_two, possible_logits
from uqbench.networks.heads import Anatomy, gives

FAILURES = (RuntimeError, TypeError, ValueError, LookupError, AssertionError, AttributeError)
"""What a module raises on inputs that it cannot take."""
TOLERANCE = 2e-3  # of the largest logit, between kernels or devices in float32
_QUANTISED = 0.1  # likewise where the scale of a layer's integers comes from its batch


class _Rounding(TorchFunctionMode):
    """Notes the coarsest type of any result, since autocast leaves no trace on a module."""

    epsilon = 0.0

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        made = function(*args, **(kwargs or {}))
        if isinstance(made, Tensor) and made.is_floating_point() and made.itemsize > 1:
            self.epsilon = max(self.epsilon, torch.finfo(made.dtype).eps)
        return made


def rounding_of(module: nn.Module, inputs: Any, place: Any) -> tuple[Tensor, float]:
    """What the module returns at that place, and the machine epsilon of its work."""
    with _Rounding() as rounding:
        return possible_logits(module, inputs)[place], rounding.epsilon


def returned_by(module: nn.Module, anatomy: Anatomy, inputs: Any) -> Tensor:
    """The module's own logits or probabilities."""
    return possible_logits(module, at_least_two(inputs))[anatomy.place][: count_of(inputs)]


def agree(one: Tensor, other: Tensor, anatomy: Anatomy, tolerance: float = TOLERANCE) -> bool:
    one, other = one.float().cpu(), other.float().cpu()
    allowed = max(tolerance, 8 * anatomy.rounding) * other.abs().max().clamp_min(1)
    return one.shape == other.shape and bool((one - other).abs().max() <= allowed)


def rebuilds(logits: Tensor, returned: Tensor, anatomy: Anatomy) -> bool:
    """Whether the logits that uqbench takes from the head give what the module returned."""
    rebuilt = logits[:, -anatomy.outputs :].to(returned.device)
    return gives(rebuilt, returned, max(anatomy.rounding, TOLERANCE / 4))


def require_repeatable(module: nn.Module, anatomy: Anatomy, inputs: Any, returned: Tensor) -> None:
    # The same kernels run again, so no allowance is made for half precision.
    again = returned_by(module, anatomy, inputs).float()
    on_cpu, gap = again.is_cpu, (again - returned.float()).abs().max()
    if gap <= 1e-4 * again.abs().max() or (not on_cpu and agree(again, returned, anatomy)):
        return
    on = [name for name, layer in module.named_modules() if layer.training and name]
    raise BadInput(
        "In eval mode, the model gives other logits each time that it runs on the same inputs. "
        "Dropout that stays on is the usual cause: "
        + (
            f"`eval()` leaves {some(on, 3)} in training mode. Let it switch them off."
            if on
            else "write F.dropout(x, p, training=self.training), and the like for any other noise."
        )
    )


def require_own_batch(module: nn.Module, anatomy: Anatomy, inputs: Any, returned: Tensor) -> None:
    """The last input is tried, since a recurrent layer over the batch leaves the first alone."""
    alone = returned_by(module, anatomy, rows_of(inputs, slice(-1, None)))
    kinds = " ".join(type(layer).__module__ for layer in module.modules())
    quantised = "quantized" in kinds or "bitsandbytes" in kinds
    if alone.shape[1] != returned.shape[1]:
        raise BadInput(f"The model does not return a row of logits for each input. {AS_A_LIST}")
    if agree(
        torch.cat([returned[:-1], alone]), returned, anatomy, _QUANTISED if quantised else TOLERANCE
    ):
        return
    norms = [
        name
        for name, layer in module.named_modules()
        if isinstance(layer, nn.modules.batchnorm._BatchNorm)
        and (layer.training or layer.running_mean is None)
    ]
    cause = (
        "Look for a statistic or a softmax over dimension 0, or for a recurrent or attention layer "
        "that lacks batch_first=True."
    )
    if norms:
        cause = (
            f"The BatchNorm in {some(norms, 3)} uses no running statistics in eval mode. Set "
            "track_running_stats=True, and fill them by a pass over the training data."
        )
    elif quantised:
        cause = (
            "Dynamic quantisation takes its scale from the batch. Pass the model from before it, "
            "or uqbench.Outputs that were computed one input at a time."
        )
    raise BadInput(
        f"An input's logits depend on the others in its batch, and so would its score. {cause}"
    )


@torch.no_grad()
def confirm(module: nn.Module, anatomy: Anatomy, inputs: Any, logits: Tensor, name: str) -> None:
    """The anatomy was found on a few inputs. Refuse it unless uqbench's `logits` hold on these."""
    own = returned_by(module, anatomy, inputs)
    require_own_batch(module, anatomy, inputs, own)
    if anatomy.linear and not rebuilds(logits, own, anatomy):
        raise BadInput(
            f"On {name}, the model changes the output of {anatomy.head!r} before returning it. "
            "Return that output as it is, or pass each set as uqbench.Outputs."
        )
