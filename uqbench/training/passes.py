"""The pass that methods share, with its layers folded if that changes nothing."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from uqbench.fast import fast_path
from uqbench.fast.folding import can_fold, folded
from uqbench.fast.recording import Recorder, Replay
from uqbench.interface.model import Model, Outputs

AGREEMENT = 2e-5  # of the largest feature, and of the largest logit
FEWEST_BATCHES = 8  # that win back the recording and the trial


class QuickPass:
    """Call it with one batch after another, inside `evaluating()`.

    The model runs on the first batch, and is recorded. The next of that shape goes through both the
    model and the folded record, which takes over if they agree. No clock decides, so scores repeat.
    """

    def __init__(self, model: Model, count: int | None) -> None:
        """`count` is that of the inputs to come, if it is known."""
        model.eval()
        self._model, self._count, self._hopeful = model, count, can_fold(model)
        self._shapes: object = None
        self._replay: Replay | None = None
        self.folds = False

    def __call__(self, fetch: Callable[[], Any]) -> Outputs:
        """`fetch` gives a new copy of the batch each time, since a model may write to it."""
        inputs = fetch()
        if not self._hopeful:
            return self._unfolded(inputs)
        shapes = [(each.shape, each.dtype) for each in tree_leaves(inputs)]
        if self._replay is None:
            self._shapes = shapes
            return self._recorded(inputs)
        if shapes != self._shapes:
            return self._unfolded(inputs)
        ours = None
        with suppress(Exception):  # which comes again below, if it is the model's own
            ours = Outputs(*self._replay(tree_leaves(inputs)))
        if ours and self.folds:
            return ours
        own = self._unfolded(fetch())
        self.folds = self._hopeful = ours is not None and _agree(ours, own)
        return own

    def _unfolded(self, inputs: Any) -> Outputs:
        with fast_path(self._model):
            return self._model(inputs)

    def _recorded(self, inputs: Any) -> Outputs:
        if self._count and self._count < FEWEST_BATCHES * len(tree_leaves(inputs)[0]):
            self._hopeful = False
            return self._unfolded(inputs)
        with fast_path(self._model), Recorder(self._model, tree_leaves(inputs)) as recorder:
            outputs = self._model(inputs)
        if graph := recorder.graph([outputs.features, outputs.logits]):
            with suppress(Exception), torch._C.DisableTorchFunction():
                self._replay = Replay(folded(graph))
        self._hopeful = self._replay is not None
        return outputs


def _agree(ours: Outputs, own: Outputs) -> bool:
    return _close(ours.features, own.features) and _close(ours.logits, own.logits)


def _close(ours: Tensor, own: Tensor) -> bool:
    if ours.shape != own.shape:
        return False
    return not own.numel() or bool((ours - own).abs().max() <= AGREEMENT * own.abs().max())
