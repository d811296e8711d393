"""A fitted scikit-learn classifier or pipeline that a Python caller gives."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel
from scipy import sparse
from scipy.special import log_softmax
from torch import Tensor, nn

from uqbench.inputs.outputs.checking import Form, Head, OutputsLayout
from uqbench.inputs.outputs.feature_space import FeatureSpace
from uqbench.inputs.tables import some
from uqbench.messages.errors import BadInput
from uqbench.networks.estimator_state import estimator_digest

CHUNK = 4096  # inputs
_LEAST = float(np.finfo(np.float32).tiny)  # stands for a probability of 0


class EstimatorUse(BaseModel):
    """How its inputs become features and logits."""

    columns: list[str] | None = None
    """Those of a DataFrame that it takes, where they have names."""
    text: str | None = None
    """Or else the one column whose strings it takes."""
    features: FeatureSpace | None = None
    linear: bool = False
    """Whether its probabilities are the softmax of a linear layer, which then gives the logits."""


def is_estimator(model: Any) -> bool:
    return not isinstance(model, nn.Module) and hasattr(model, "fit") and hasattr(model, "predict")


class GivenEstimator:
    """It runs a copy, so that fitting the caller's again alters no detector."""

    def __init__(self, estimator: Any, use: EstimatorUse | None = None) -> None:
        self.name = type(estimator).__name__
        if not hasattr(estimator, "predict_proba"):
            raise BadInput(
                f"{self.name} has no `predict_proba`. Give a fitted classifier that has, such as "
                "one inside CalibratedClassifierCV, or pass each set as uqbench.Outputs."
            )
        if (classes := getattr(estimator, "classes_", None)) is None:
            raise BadInput(f"{self.name} has no `classes_`. Fit it first.")
        if len(classes) < 2 or np.ndim(classes[0]):
            raise BadInput(f"{self.name} must give each input one class out of two or more.")
        self._whole, self.use = estimator, use or EstimatorUse()
        with suppress(TypeError):  # a step may hold a lock or a session
            self._whole = copy.deepcopy(estimator)
        self.classes = [str(each) for each in classes]
        self._front, self._last = _taken_apart(self._whole)
        self.weights = estimator_digest(getattr(self._whole, "best_estimator_", self._whole))

    @property
    def named_columns(self) -> list[str] | None:
        """Those that it was fitted on, if that was a DataFrame."""
        named = getattr(self._whole, "feature_names_in_", None)
        return None if named is None else [*map(str, named)]

    def columns_among(self, table: pd.DataFrame, text: str | None) -> EstimatorUse:
        """Its use, with what it takes of a DataFrame that has only inputs."""
        strings = table.shape[1] == 1 and pd.api.types.is_string_dtype(table.iloc[:, 0].dropna())
        of_texts = text or (strings and not hasattr(self._whole, "n_features_in_"))
        if of_texts and not self.named_columns:
            return self.use.model_copy(update={"text": text or str(table.columns[0])})
        columns = self.named_columns or [*map(str, table.columns)]
        return self.use.model_copy(update={"columns": columns})

    def examine(self, inputs: Any, title: str, training: bool) -> None:
        """The first set shows what its last step is handed, and whether that step is linear."""
        with self._taking(title):
            logs = self._log_probabilities(first := _rows(inputs, 0))
            self.use.features = FeatureSpace.of(self._handed(inputs), training)
            if self.use.features and self._layer:
                own = log_softmax(self._logits(self._handed(first)), axis=1)
                # A binary classifier's 1 − p has no digits left below about 1e-7.
                same = np.isclose(np.exp(own), np.exp(logs), rtol=1e-3, atol=1e-6)
                self.use.linear = bool(same.all())

    @property
    def layout(self) -> OutputsLayout:
        space, classes = self.use.features, len(self.classes)
        if space is None:
            return OutputsLayout(0, classes, None, "log-probabilities")
        head = space.head(*self._layer) if self._layer and self.use.linear else None
        form: Form = "logits" if self.use.linear else "log-probabilities"
        return OutputsLayout(space.width, classes, head, form, sparse=space.sparse)

    def inputs(self, given: Any, title: str) -> Any:
        """As the estimator takes them."""
        if isinstance(given, pd.DataFrame):
            given = self._picked(given, title)
        elif isinstance(given, Tensor):
            given = given.detach().cpu().numpy()
        elif sparse.issparse(given):
            given = given.tocsr()
        elif isinstance(given, str):
            given = [given]
        elif isinstance(given, Sequence | pd.Index | pd.api.extensions.ExtensionArray):
            given = list(given)
        if not isinstance(given, list) and not getattr(given, "shape", ()):
            raise BadInput(
                f"For {self.name}, {title} must be an array, a DataFrame or a list, and not "
                f"{type(given).__name__}."
            )
        if not count_of(given):
            raise BadInput(f"There are no inputs in {title}.")
        return given

    def outputs(self, inputs: Any, title: str) -> Iterator[np.ndarray]:
        """Chunks of rows, each of which is an input's features and then its logits."""
        space = self.use.features
        for start in range(0, count_of(inputs), CHUNK):
            part = _rows(inputs, start)
            with self._taking(title):
                handed = self._handed(part) if space else None
                logits = self._logits(handed) if self.use.linear else self._log_probabilities(part)
                rows = np.hstack(
                    [space.features(handed), logits] if space else [logits], dtype="f4"
                )
            if not (valid := np.isfinite(rows).all(axis=1)).all():
                raise BadInput(
                    f"The outputs of {self.name} for input {start + valid.argmin()} of {title} "
                    "are not finite."
                )
            yield rows

    def __str__(self) -> str:
        last, space = type(self._last).__name__, self.use.features
        features = (
            f"The features are what {last} is handed: {space}."
            if space
            else f"There are no features, because {last} is handed no table."
        )
        logits = "its linear layer's" if self.use.linear else "the logarithms of its probabilities"
        return f"{features} The logits are {logits}."

    def _picked(self, table: pd.DataFrame, title: str) -> Any:
        use, own = self.use, {str(name): name for name in table.columns}
        if use.columns is None and use.text is None:  # the sets so far were no DataFrames
            use = self.columns_among(table, None)
        if missing := [name for name in use.columns or [use.text or ""] if name not in own]:
            raise BadInput(f"{self.name} takes the columns {some(missing)}, which {title} lacks.")
        return table[own[use.text]] if use.text else table[[own[x] for x in use.columns or ()]]

    def _handed(self, inputs: Any) -> Any:
        inputs = inputs.copy()  # a step may work in place
        for step in self._front:
            inputs = step.transform(inputs)
        return inputs

    def _log_probabilities(self, inputs: Any) -> np.ndarray:
        found = np.asarray(self._whole.predict_proba(inputs.copy()), float)
        if found.shape != (count_of(inputs), len(self.classes)):
            raise ValueError(f"{count_of(inputs):,} inputs gave probabilities of {found.shape}")
        return np.log(np.maximum(found, _LEAST))

    def _logits(self, handed: Any) -> np.ndarray:
        logits = np.asarray(self._last.decision_function(handed), float)
        # Of two classes, ±z/2 favours neither in a score that reads the logits' level.
        return np.outer(logits, [-0.5, 0.5]) if logits.ndim == 1 else logits

    @cached_property
    def _layer(self) -> Head | None:
        """That of the last step, if it has one with an output for each class."""
        if not all(hasattr(self._last, x) for x in ("coef_", "intercept_", "decision_function")):
            return None
        weight = (
            self._last.coef_.toarray() if sparse.issparse(self._last.coef_) else self._last.coef_
        )
        weight = np.atleast_2d(weight)
        bias = np.broadcast_to(self._last.intercept_, len(weight))
        if len(weight) == 1:
            weight, bias = np.vstack([-weight, weight]) / 2, np.r_[-bias, bias] / 2
        # A support vector machine has an output for each pair of classes.
        return (weight, bias) if len(weight) == len(self.classes) else None

    @contextmanager
    def _taking(self, title: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, KeyError, IndexError, AttributeError) as error:
            reason = str(error).strip().partition("\n")[0][:300]
            raise BadInput(f"{self.name} cannot take {title}: {reason}") from error


def count_of(inputs: Any) -> int:
    return len(inputs) if isinstance(inputs, list) else inputs.shape[0]


def _rows(inputs: Any, start: int) -> Any:
    return getattr(inputs, "iloc", inputs)[start : start + CHUNK]


def _taken_apart(estimator: Any) -> tuple[list[Any], Any]:
    """The steps that transform the inputs, and the classifier after them."""
    if steps := getattr(estimator, "steps", None):
        front, last = _taken_apart(steps[-1][1])
        # The others are None, "passthrough", or samplers that act only while fitting.
        return [step for _, step in steps[:-1] if hasattr(step, "transform")] + front, last
    if calibrated := getattr(estimator, "calibrated_classifiers_", None):
        return _taken_apart(calibrated[0].estimator)
    if hasattr(estimator, "best_estimator_"):
        return _taken_apart(estimator.best_estimator_)
    return [], estimator
