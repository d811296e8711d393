"""A detector around a model that its caller keeps, or around outputs from any framework."""

import os
import platform
from collections.abc import Iterator
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from uqbench.detector.decision import Decision, decision_table, decisions
from uqbench.detector.folder import built_in_code, write_detector
from uqbench.detector.manifest import Code, DetectorRecord, GivenClassifier
from uqbench.inputs.outputs.checking import OutputsLayout, checked_outputs
from uqbench.interface.method import Method, Prediction, Query
from uqbench.interface.model import Outputs
from uqbench.jobs.fitted import Fitted
from uqbench.messages.errors import BadInput
from uqbench.networks.given_modules import GivenModule
from uqbench.plugins.saved import SavedMethod
from uqbench.sources.arrays import NO_MODEL, Absent, as_outputs
from uqbench.store.tensors import Unsaveable, state_digest
from uqbench.training.inference import (
    InvalidPrediction,
    evaluating,
    joined_predictions,
    predict_query,
)


def as_array(values: Any) -> np.ndarray | None:
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        return (values.float() if values.is_floating_point() else values).numpy()
    return None if values is None else np.asarray(values)


def head_arrays(head: Any) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The weight and the bias of a layer, or of a pair."""
    if isinstance(head, nn.Module):
        head = getattr(head, "weight", None), getattr(head, "bias", None)
    if head is None:
        return None, None
    if not isinstance(head, tuple | list) or len(head) != 2 or head[0] is None:
        raise BadInput("With Outputs, `head` must be an nn.Linear or a pair (weight, bias).")
    return as_array(head[0]), as_array(head[1])


def laid_out(
    given: Outputs,
    head: tuple[np.ndarray | None, np.ndarray | None],
    name: str,
    probabilities: bool | None = None,
) -> tuple[np.ndarray, OutputsLayout, list[str]]:
    return checked_outputs(
        as_array(given.features), as_array(given.logits), *head, name, probabilities=probabilities
    )


class HandedDetector:
    """Made by `uqbench.fit`, or by `load_detector` from what its `save` wrote.

    Its inputs are already preprocessed: a batch of tensors, a Dataset or a DataLoader. If it was
    fitted on `Outputs`, they are `Outputs`.
    """

    def __init__(
        self,
        method: Method,
        about: dict[str, Any],
        device: torch.device,
        module: GivenModule | None,
    ) -> None:
        """`about` holds its manifest's fields. Without a `module`, it takes outputs."""
        self._method, self._about, self._device, self._module = method, about, device, module
        self._classifier: GivenClassifier = about["classifier"]
        self.classes: list[str] = about["classes"]
        self.threshold: float = about["threshold"]
        """An input is accepted if its uncertainty is at most this."""

    @classmethod
    def of(cls, fitted: Fitted, label: str, keep: float, threshold: float) -> Self:
        source, method = fitted.source, fitted.method
        built_in, code = built_in_code([method.name]), source.registry.hashes[type(method)]
        as_given = fitted.networks[0].model(method).state_dict()
        changed = state_digest(dict(as_given)) != state_digest(dict(method.models[0].state_dict()))
        module, anatomy = source.module or (None, None)
        layout = source.prepared.network.outputs
        classifier = GivenClassifier(
            weights=module.weights if module else None,
            anatomy=anatomy,
            shape=source.shape,
            probabilities=bool(layout and layout.probabilities),
            stored=changed or module is None,
        )
        about = {
            "method": label,
            "benchmark": source.prepared.name,
            "seed": 0,
            "backbone": source.describe()["backbone"],
            "classes": source.prepared.classes,
            "columns": None,
            "preprocessing": None,
            "classifier": classifier,
            "keep": keep,
            "threshold": threshold,
            "code": Code(
                built_in=built_in,
                plugins=[] if built_in else [method.name],
                files=[file.name for file in source.registry.files],
                # A class from a notebook has no file to hold it to.
                source=code.code if code.files else None,
            ),
            "versions": {"python": platform.python_version()}
            | {name: metadata.version(name) for name in ("uqbench", "torch", "numpy")},
        }
        return cls(method, about, fitted.device, module)

    def score(self, inputs: Any) -> Prediction:
        """`log_probabilities`, `uncertainty` and `confidence`, as float64 tensors on the CPU."""
        return joined_predictions([self._score(batch) for batch in self._batches(inputs)])

    def predict(self, inputs: Any) -> pd.DataFrame:
        """A row per input, with the columns of `uqbench predict`."""
        return decision_table(self.stream(inputs))

    def stream(self, inputs: Any) -> Iterator[Decision]:
        """The rows of `predict` one by one."""
        for batch in self._batches(inputs):
            yield from self._decide(batch)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder for `load_detector`. It holds no code, and so not the model itself."""
        saved = SavedMethod.of(self._method)
        saved = saved if self._classifier.stored else replace(saved, models=[])
        try:
            write_detector(Path(folder).expanduser(), saved, None, DetectorRecord(**self._about))
        except Unsaveable as error:
            raise BadInput(f"{self._about['method']} cannot be saved: {error}") from error

    def _batches(self, inputs: Any) -> Iterator[Any]:
        expected = self._classifier.shape
        if isinstance(inputs, Outputs) != (self._module is None):
            kind = (
                "uqbench.Outputs(features, logits)"
                if self._module is None
                else "inputs for its model"
            )
            raise BadInput(f"This detector takes {kind}.")
        if self._module is None:
            own = getattr(self._method.models[0], "head", None) if inputs.logits is None else None
            known = self._classifier.probabilities
            rows, layout, _ = laid_out(inputs, head_arrays(own), "The batch", probabilities=known)
            if (layout.width, layout.classes) != (*expected, len(self.classes)):
                raise BadInput(
                    f"The detector takes {expected[0]} features and {len(self.classes)} logits, "
                    f"not {layout.width} and {layout.classes}."
                )
            return iter(torch.tensor(rows).split(1024))
        handed = self._module.reads(inputs, "the batch")
        # Sequences may differ in length, but images may not in size.
        if len(handed.shape) != len(expected) or (len(expected) == 3 and handed.shape != expected):
            raise BadInput(
                f"The detector was fitted on inputs of the shape {expected}, and takes a batch of "
                f"those. Here each has the shape {handed.shape}."
            )
        return (batch for batch, _ in handed.batches())

    def _score(self, batch: Any) -> Prediction:
        module, method = self._module, self._method
        if module is None:
            width = self._classifier.shape[0]
            outputs = as_outputs(
                *(x.to(self._device, copy=True) for x in batch.tensor_split([width], 1))
            )
            query = Query(Absent(NO_MODEL)._refuse, lambda member: outputs)
        else:
            query = Query(
                lambda: module.fed(batch), lambda member: method.models[member](module.fed(batch))
            )
        with evaluating(*method.models):
            return predict_query(method, query, _count(batch), len(self.classes), self._device)

    def _decide(self, batch: Any) -> list[Decision]:
        try:
            return decisions([""] * _count(batch), self._score(batch), self.classes, self.threshold)
        except InvalidPrediction as error:
            if _count(batch) == 1:
                return [Decision("", error=str(error))]
        # One input that overflows the network must not cost the others their scores.
        singles = (tree_map(lambda x, at=at: x[at : at + 1], batch) for at in range(_count(batch)))
        return [decision for single in singles for decision in self._decide(single)]


def _count(batch: Any) -> int:
    return len(tree_leaves(batch)[0])
