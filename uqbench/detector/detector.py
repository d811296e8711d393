"""An exported detector: it predicts a class for each input, and accepts or rejects it."""

import sys
from collections.abc import Iterator
from itertools import chain, islice
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch

from uqbench.detector.decision import Decision, decision_table, decisions
from uqbench.detector.incoming import Incoming, Named, is_live
from uqbench.detector.manifest import DetectorRecord
from uqbench.interface.method import Method
from uqbench.interface.model import Backbone
from uqbench.interface.preprocessing import Normaliser
from uqbench.interface.split import inference_batch_size, sent
from uqbench.messages.errors import BadInput
from uqbench.training.inference import InvalidPrediction, evaluating, predict_inputs


class Detector:
    """Made by `load_detector`."""

    def __init__(
        self, about: DetectorRecord, method: Method, encoder: Backbone | None, device: torch.device
    ) -> None:
        self.classes = about.classes
        self.threshold = about.threshold
        """An input is accepted if its uncertainty is at most this, and it is no dead frame."""
        self.notes: list[str] = []
        """What the latest call ignored, such as stray files in a folder."""
        self._about, self._method, self._encoder = about, method, encoder
        self._device = device
        assert about.preprocessing is not None
        self._preprocessing = about.preprocessing
        self._normalise = Normaliser(about.preprocessing, device)
        self._batch_size = inference_batch_size(about.preprocessing.shape, device)
        self._fitting = sys.maxsize

    def predict(self, inputs: Any) -> pd.DataFrame:
        """A row per input, with the columns of `uqbench predict`.

        `inputs` is a path (an image, a folder, a CSV or an npz), an image file's bytes, an open
        file, a PIL image, an array with one input or a batch, a DataFrame of features, or an
        iterable of paths, bytes, files, images and arrays.
        """
        return decision_table(self._rows(self._incoming().read(inputs), self._batch_size))

    def stream(self, inputs: Any, batch_size: int | None = None) -> Iterator[Decision]:
        """The rows of `predict` one by one, with only a batch of images in memory.

        Each item of a generator or another live source is answered before the next is asked for.
        Folders, lists and arrays are scored in batches. `batch_size` sets the batch for either.
        """
        if batch_size is not None and not (isinstance(batch_size, Integral) and batch_size > 0):
            raise BadInput(f"`batch_size` is a whole number above 0, not {batch_size!r}.")
        incoming = self._incoming()
        # One item may be a whole folder, which is there already and so is scored in batches.
        items = map(incoming.read, ([x] for x in inputs) if is_live(inputs) else [inputs])
        if batch_size:
            yield from self._rows(chain.from_iterable(items), batch_size)
        else:
            for named in items:
                yield from self._rows(named, self._batch_size)

    def _incoming(self) -> Incoming:
        incoming = Incoming(self._preprocessing, self._about.columns)
        self.notes = incoming.notes
        return incoming

    def _rows(self, named: Iterator[Named], batch_size: int) -> Iterator[Decision]:
        while batch := list(islice(named, batch_size)):
            readable = [(path, values) for path, values in batch if not isinstance(values, str)]
            rows = iter(self._within_memory(readable) if readable else ())
            for path, values in batch:
                yield Decision(path, error=values) if isinstance(values, str) else next(rows)

    def _within_memory(self, batch: list[tuple[str, np.ndarray]]) -> list[Decision]:
        if len(batch) <= self._fitting:
            try:
                return self._decide(batch)
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                self._fitting = len(batch) // 2
        half = len(batch) // 2
        return self._within_memory(batch[:half]) + self._within_memory(batch[half:])

    def _decide(self, batch: list[tuple[str, np.ndarray]]) -> list[Decision]:
        paths, arrays = zip(*batch, strict=True)
        stored = sent(torch.from_numpy(np.stack(arrays)), self._device)
        inputs = self._normalise(stored)
        if self._encoder is not None:
            with evaluating(self._encoder):
                inputs = self._encoder(inputs)
        try:
            answer = predict_inputs(self._method, inputs, len(self.classes))
        except InvalidPrediction as error:
            if len(batch) == 1:
                return [Decision(paths[0], error=str(error))]
            # One input that overflows the network must not cost the others their scores.
            return [decision for single in batch for decision in self._decide([single])]
        rows = decisions(paths, answer, self.classes, self.threshold)
        limits, geometry = self._about.frame_limits, self._preprocessing.geometry
        if limits is None or geometry is None:
            return rows
        return list(map(Decision.with_fault, rows, limits.faults(stored, geometry)))
