"""A classifier of which there are only the outputs, from any framework."""

from collections.abc import Callable
from typing import Any, NoReturn, cast

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.experiment.configured import ConfiguredMethod
from uqbench.inputs.subset import Subset
from uqbench.interface.method import Method
from uqbench.interface.model import Backbone, Classifier, Model, Outputs
from uqbench.interface.split import Split, sent
from uqbench.messages.errors import Unmet
from uqbench.sources.source import Network, Source
from uqbench.store.files import digest
from uqbench.store.mapped import Pile
from uqbench.store.tensors import state_digest
from uqbench.training.devices import scoring_device

NO_MODEL = (
    "It runs the network on inputs, and arrays hold only its outputs. Give the model to "
    "uqbench.compare, or its checkpoint to `uqbench run`."
)
NO_FEATURES = "It needs features. Add `features`, the last layer's inputs, beside the logits."


class Absent:
    """Stands for features that there are not. Methods do not declare that need, so use shows it."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def _refuse(self, *arguments: Any) -> NoReturn:
        raise Unmet(self._reason)

    __getattr__ = __len__ = __iter__ = __array__ = __neg__ = __abs__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __matmul__ = __pow__ = __rmul__ = _refuse

    def __getitem__(self, rows: Any) -> "Absent":
        return self

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        leaves = torch.utils._pytree.tree_leaves([args, kwargs])
        next(each for each in leaves if isinstance(each, cls))._refuse()


def as_outputs(features: Tensor, logits: Tensor, without_features: str = NO_FEATURES) -> Outputs:
    return Outputs(
        features if features.shape[1] else cast(Tensor, Absent(without_features)), logits
    )


def head_alone(head: tuple[np.ndarray, np.ndarray] | None) -> Model:
    """As much of a model as arrays can give."""
    if head is None:
        return Model()
    weight, bias = map(torch.tensor, head)
    with torch.random.fork_rng(devices=[]):
        model = Classifier(Backbone(nn.Identity(), weight.shape[1]), len(weight))
    model.head.load_state_dict({"weight": weight, "bias": bias})
    return model.eval()


class HandedSplit(Split):
    """A split whose inputs uqbench does not store: `take` fetches them, or says why it cannot."""

    def __init__(
        self,
        subset: Subset,
        shape: tuple[int, ...],
        device: torch.device,
        inputs: Callable[[list[int]], Tensor],
    ) -> None:
        self.device, self.shape, self._inputs = device, shape, inputs
        self._rows = subset.rows
        self._labels = torch.tensor(subset.labels, device=device)

    def take(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        rows = self._rows[indices.cpu().numpy()].tolist()
        return self._inputs(rows), self._labels[sent(indices, self.device)]


class Arrays(Source):
    """Each stored input is a row of features, followed by its logits."""

    seeds = 1

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert self.prepared.network.outputs is not None
        self.layout = self.prepared.network.outputs
        self._piles: dict[str, tuple[Pile, Pile]] = {}
        self.lacks["training"] = (
            "It trains networks of its own, and with arrays nothing is trained."
        )
        self.lacks["inputs"] = self.lacks["layers"] = NO_MODEL
        if self.layout.head is None:
            self.lacks["last_layer"] = (
                "It needs the last layer. Add `head_weight` and `head_bias` to the npz file, or "
                "pass `head=(weight, bias)` in Python."
            )

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.layout.width,)

    def key(self, configured: ConfiguredMethod, seed: int, member: int) -> str:
        # The outputs themselves are the data, whose hashes every key holds.
        return digest(self.layout.width, self.layout.classes, state_digest(self.layout.head))

    def network(
        self, configured: ConfiguredMethod, seed: int, member: int, label: str = ""
    ) -> Network:
        device = scoring_device(self.device)

        def model(builder: Method) -> Model:
            return head_alone(self.layout.head).to(device)

        def outputs(subset: Subset) -> tuple[Outputs, None]:
            features, logits = self._apart(subset)
            return as_outputs(features.whole(), logits.whole()), None

        return Network(model, outputs)

    def _apart(self, subset: Subset) -> tuple[Pile, Pile]:
        if subset.digest not in self._piles:
            features, logits, width = Pile(), Pile(), self.layout.width
            for rows in map(torch.from_numpy, subset.chunks()):
                features.append(rows[:, :width])
                logits.append(rows[:, width:])
            self._piles[subset.digest] = features, logits
        return self._piles[subset.digest]

    def split(self, subset: Subset, device: torch.device | None = None) -> Split:
        return HandedSplit(subset, self.shape, device or self.device, Absent(NO_MODEL)._refuse)

    def describe(self) -> dict[str, Any]:
        notes = ["The classifier was not trained here: its outputs were given as arrays."]
        return {
            "backbone": "given as arrays",
            "notes": notes,
            "classifiers": {0: digest([each.digest for each in self.prepared.splits.values()])},
        }
