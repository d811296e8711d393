"""The detector: preprocessing, a fitted method and a threshold. It classifies, and may reject."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from uqbench.detector.decision import Decision, decision_table
from uqbench.detector.feeds import Feed
from uqbench.detector.folder import write_detector
from uqbench.detector.manifest import DetectorRecord, read_manifest
from uqbench.detector.training_data import training_data_in
from uqbench.inputs.tensors.torch_datasets import count_of, rows_of
from uqbench.interface.method import Method, Prediction, Query
from uqbench.interface.model import Backbone
from uqbench.interface.split import BatchLimit
from uqbench.messages.errors import BadInput
from uqbench.messages.progress import say
from uqbench.plugins.saved import SavedMethod
from uqbench.store.origin import Origin
from uqbench.store.tensors import Unsaveable
from uqbench.training.inference import (
    InvalidPrediction,
    evaluating,
    joined_predictions,
    predict_query,
)


class Verdict(NamedTuple):
    """Each is (batch,)."""

    prediction: Tensor
    confidence: Tensor
    uncertainty: Tensor
    accepted: Tensor


class Detector:
    """Made by `uqbench.fit` or `uqbench.load_detector`.

    One that was exported takes a path (an image, a folder, a table, an npz), an image file's bytes,
    an open file, a PIL image, an array with one input or a batch, a DataFrame of features, or an
    iterable of paths, bytes, files, images and arrays. One for texts takes every string as a text,
    and files only as a `pathlib.Path`. So does one that `fit` made from raw data. Any other takes
    what its model takes, such as a batch of tensors, a Dataset or a DataLoader, or else `Outputs`.
    """

    def __init__(
        self, record: DetectorRecord, method: Method, feed: Feed, encoder: Backbone | None = None
    ) -> None:
        self.record, self.feed, self.classes = record, feed, record.classes
        self.threshold = record.threshold
        """An input is accepted if its uncertainty is at most this, and it is no dead frame."""
        self._method, self._encoder, self._limit = method, encoder, BatchLimit(device=feed.device)

    @property
    def notes(self) -> list[str]:
        """What the latest call ignored, such as stray files in a folder."""
        return self.feed.notes

    @property
    def networks(self) -> list[nn.Module]:
        return [*filter(None, [self._encoder]), *self._method.models]

    @property
    def needs(self) -> tuple[str, ...]:
        return self._method.needs

    def predict(self, inputs: Any) -> pd.DataFrame:
        """A row per input, with the columns of `uqbench predict`."""
        return decision_table(self.stream(inputs, self.feed.batch_size))

    def stream(self, inputs: Any, batch_size: int | None = None) -> Iterator[Decision]:
        """The rows of `predict` one by one, with only a batch of inputs in memory.

        Each item of a generator or another live source is answered before the next is asked for.
        Folders, lists and arrays are scored in batches. `batch_size` sets the batch for either.
        """
        if batch_size is not None and not (isinstance(batch_size, Integral) and batch_size > 0):
            raise BadInput(f"`batch_size` is a whole number above 0, not {batch_size!r}.")
        for paths, errors, values in self.feed.batches(inputs, batch_size):
            rows = iter(() if values is None else self.decide(values))
            for path, error in zip(paths, errors, strict=True):
                yield Decision(path, error=error) if error else next(rows)._replace(path=path)

    def score(self, inputs: Any) -> Prediction:
        """`log_probabilities`, `uncertainty` and `confidence`, as float64 tensors on the CPU."""
        parts: list[Prediction] = []
        for paths, errors, values in self.feed.batches(inputs, self.feed.batch_size):
            for path, error in (each for each in zip(paths, errors, strict=True) if each[1]):
                raise BadInput(f"{path or 'An input'} cannot be scored: {error}.")
            batches, back = self._in_batches(self._scored, values)
            whole = vars(joined_predictions([answer for answer, _ in batches]))
            parts.append(Prediction(**{k: x[back] for k, x in whole.items() if x is not None}))
        return joined_predictions(parts)

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a folder for `load_detector`. It holds no code, and so no model of the caller's.

        Only with `overwrite` does it replace a file of yours, or a detector for other data.
        """
        saved, given = SavedMethod.of(self._method), self.record.classifier
        out, kind = Path(folder).expanduser(), self.record.preprocessing or given
        assert kind is not None
        inside = self.record.training_data or training_data_in(saved, kind.shape, {})
        saved = replace(saved, models=[]) if given and not given.stored else saved
        encoder = None if self._encoder is None else dict(self._encoder.state_dict())
        changes = {
            "threshold": self.threshold,
            "training_data": inside,
            "origin": self._origin(out),
        }
        try:
            write_detector(
                out, saved, encoder, self.record.model_copy(update=changes), {}, overwrite
            )
        except Unsaveable as error:
            raise BadInput(f"{self.record.method} cannot be saved: {error}") from error
        if inside.per_input:
            say(f"The detector is in {out}. {inside.summary}")

    def forward(self, inputs: Tensor) -> Verdict:
        """From preprocessed inputs, in tensors alone. The ONNX graph is a trace of this."""
        return self._verdict(self._method.predict(self._query(inputs)), self._faults(inputs))

    def decide(self, values: Any) -> list[Decision]:
        """For a batch as the feed gives it."""
        batches, back = self._in_batches(self._decisions, values)
        decisions = [decision for batch in batches for decision in batch]
        return [decisions[at] for at in back]

    def _in_batches(
        self, work: Callable[[Any, slice], Any], values: Any
    ) -> tuple[list[Any], list[int]]:
        """With where each input went, since sequences go in order of length."""
        kind, count = self.record.preprocessing, count_of(values)
        lengths, order = kind.lengths(values.numpy()) if kind else None, np.arange(count)
        if lengths is not None:
            order = np.argsort(lengths, kind="stable")
            values, lengths = values[order], lengths[order]
        return [*self._limit.map(partial(work, values), count, lengths)], order.argsort().tolist()

    def _origin(self, out: Path) -> Origin | None:
        """Its relative marks hold only in the folder that it was loaded from."""
        origin = self.record.origin
        with suppress(BadInput):
            if read_manifest(out).origin == origin:
                return origin
        return origin and origin.moved(None, out)

    def _decisions(self, values: Any, rows: slice) -> list[Decision]:
        try:
            answer, inputs = self._scored(values, rows)
        except InvalidPrediction as error:
            if rows.stop - rows.start == 1:
                return [Decision("", error=str(error))]
            # One input that overflows the network must not cost the others their scores.
            singles = (slice(at, at + 1) for at in range(rows.start, rows.stop))
            return [self._decisions(values, single)[0] for single in singles]
        faults = [(name, found.cpu()) for name, found in self._faults(inputs)]
        columns = (column.tolist() for column in self._verdict(answer, faults))
        listed = [(name, found.tolist()) for name, found in faults]
        return [
            Decision("", self.classes[index], *scores).with_fault(
                next((name for name, found in listed if found[at]), "")
            )
            for at, (index, *scores) in enumerate(zip(*columns, strict=True))
        ]

    def _scored(self, values: Any, rows: slice) -> tuple[Prediction, Any]:
        """The method's checked answer, and the preprocessed inputs."""
        method, inputs = self._method, self.feed.preprocessed(rows_of(values, rows))
        with evaluating(*self.networks):
            query, count = self._query(inputs), rows.stop - rows.start
            return predict_query(method, query, count, len(self.classes), self.feed.device), inputs

    def _query(self, inputs: Any) -> Query:
        encoded = inputs if self._encoder is None else self._encoder(inputs.clone())
        copy = partial(tree_map, torch.clone, encoded)
        return Query(copy, lambda member: self._method.models[member](copy()))

    def _faults(self, inputs: Any) -> list[tuple[str, Tensor]]:
        kind, limits = self.record.preprocessing, self.record.frame_limits
        return kind.faults(inputs, limits) if kind else []

    def _verdict(self, answer: Prediction, faults: list[tuple[str, Tensor]]) -> Verdict:
        logs, uncertainty = answer.log_probabilities.double(), answer.uncertainty.double()
        confidence = logs.amax(dim=1).exp() if answer.confidence is None else answer.confidence
        accepted = uncertainty <= torch.tensor(self.threshold, dtype=torch.float64)
        accepted = accepted & uncertainty.isfinite() & ~logs.isnan().any(dim=1)
        for _, found in faults:
            accepted = accepted & ~found
        return Verdict(logs.argmax(dim=1), confidence.double().clamp_max(1), uncertainty, accepted)
