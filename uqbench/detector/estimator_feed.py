"""Inputs as a caller's scikit-learn estimator takes them."""

from collections.abc import Iterator
from typing import Any

import torch

from uqbench.detector.feeds import Arrived, Feed
from uqbench.inputs.incoming import is_live
from uqbench.networks.given_estimators import GivenEstimator


class EstimatorFeed(Feed):
    def __init__(self, estimator: GivenEstimator, device: torch.device) -> None:
        super().__init__(device)
        self._estimator = estimator

    def batches(self, inputs: Any, size: int | None) -> Iterator[Arrived]:
        own, live = self._estimator, is_live(inputs) and not hasattr(inputs, "shape")
        for given in ([each] for each in inputs) if live else [inputs]:
            for chunk in own.outputs(own.inputs(given, "the batch"), "the batch"):
                for rows in torch.from_numpy(chunk).split(size or 1024):
                    yield Arrived([""] * len(rows), [""] * len(rows), rows)

    def preprocessed(self, values: Any) -> Any:
        return values.to(self.device)
