"""A classifier's outputs as plain arrays: checking them, and laying them side by side."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from uqbench.inputs.rows.arrays import as_float32
from uqbench.messages.errors import BadInput
from uqbench.store.mapped import SideBySide, by_chunks, finite_rows

TOLERANCE = 0.015  # of the largest logit, which leaves room for bfloat16
_CHECKED_ROWS = 10_000
_FEWEST_TO_JUDGE = 20  # single logits, before all from 0 to 1 is no longer chance

Head = tuple[np.ndarray, np.ndarray]
"""The last layer's weight (classes, width) and bias (classes,)."""
Form = Literal["logits", "probabilities", "log-probabilities", "values from 0 to 1"]
NORMALISED = ("probabilities", "log-probabilities")


@dataclass(frozen=True, eq=False)
class OutputsLayout:
    """Says that each input is `width` features, followed by one logit for each class."""

    width: int
    classes: int
    head: Head | None
    form: Form = "logits"
    """What was given. Of probabilities, the logarithms stand for the logits."""
    certain: bool = True
    """Not so if there are so few rows that logits might have that form by chance."""
    sparse: bool = False
    """Whether the features stand for sparse rows, of which any two with a rare word lie close."""

    def require_like(self, name: str, other: "OutputsLayout", other_name: str) -> None:
        """Probabilities and their logarithms say the same, and anything else tells sets apart."""
        forms = {self.form, other.form}
        by_chance = forms == {"logits", "log-probabilities"} and not (
            self.certain and other.certain
        )
        if len(forms) > 1 and not forms <= {*NORMALISED} and not by_chance:
            raise BadInput(
                f"{name} holds {self.form}, but {other_name} holds {other.form}, which alone would "
                "tell them apart. Give every set's logits, from before any softmax or sigmoid."
            )


def checked_outputs(
    features: np.ndarray | None,
    logits: np.ndarray | None,
    head_weight: np.ndarray | None,
    head_bias: np.ndarray | None,
    where: str,
    *,
    finite: bool = True,
    never_by_chance: bool = False,
    borrow: bool = False,
) -> tuple[np.ndarray, OutputsLayout, list[str]]:
    """float32 inputs (N, width + classes), their layout, and notes for the user.

    One logit z stands for the two logits 0 and z. Without logits, the head gives them. Turn
    `finite` off to keep rows with a NaN or an infinity, for a caller that names them itself.
    Their form is judged from their values. With `never_by_chance`, a doubt makes them logits.
    With `borrow` the inputs are no copy, but a stand-in that only gives rows.
    """
    notes: list[str] = []
    form: Form = "logits"
    certain = True
    if head_weight is None and head_bias is not None:
        raise BadInput(f"{where} has `head_bias` but no `head_weight`.")
    if features is not None:
        features = _matrix(features, "features", where)
    if logits is not None:
        logits = _matrix(logits, "logits", where)
    if features is not None and logits is not None and len(features) != len(logits):
        raise BadInput(
            f"{where} has {len(features):,} rows of features, {len(logits):,} of logits."
        )
    head = None
    if features is not None and head_weight is not None:
        head = _fitting_head(features, logits, head_weight, head_bias, where)
        logits = _through(head, features) if logits is None else logits
    elif logits is None:
        raise BadInput(f"{where} needs `logits`, or else `features` and `head_weight`.")
    else:
        if head_weight is not None:
            notes.append(f"{where}: the head goes unused without `features`.")
        form, certain = _form_of(logits, where)
        form = "logits" if never_by_chance and not certain else form
        if form in NORMALISED:
            notes.append(f"{where} holds {form}, so methods that need raw logits are skipped.")
        if form == "probabilities":
            logits = by_chunks(lambda x: np.log(np.maximum(x, np.finfo(np.float32).tiny)), logits)
    if logits.shape[1] == 1:
        logits = np.pad(logits, ((0, 0), (1, 0)))
        head = head and (np.pad(head[0], ((1, 0), (0, 0))), np.pad(head[1], (1, 0)))
    inputs: Any = logits
    if features is not None:
        joined = SideBySide if borrow else partial(by_chunks, lambda *parts: np.hstack(parts))
        inputs = joined(features, logits)
    if finite and not (valid := finite_rows(inputs)).all():
        raise BadInput(f"{where} has a NaN or an infinity in row {np.argmin(valid)}.")
    classes = logits.shape[1]
    return inputs, OutputsLayout(inputs.shape[1] - classes, classes, head, form, certain), notes


def require_head(head: Head, inputs: np.ndarray, where: str, whose: str) -> None:
    """Of outputs that came without one, as `checked_outputs` laid them out."""
    sample, width = _only_finite(_spaced(inputs)), head[0].shape[1]
    gap = np.abs(_through(head, sample[:, :width]) - sample[:, width:]).max() if len(sample) else 0
    if gap > TOLERANCE * np.abs(sample[:, width:]).max(initial=0):
        raise BadInput(
            f"The head of {whose} does not give the logits of {where}: they are up to {gap:.3g} "
            "apart. Give every set's features and logits from the same classifier."
        )


def _matrix(values: np.ndarray, name: str, where: str) -> np.ndarray:
    """As float32 (rows, columns). A pooled (N, D, 1, 1) and a plain (N,) count too."""
    array = np.asarray(values)
    flat = array.ndim and array.size and all(size == 1 for size in array.shape[2:])
    if array.dtype.kind not in "biuf" or not flat:
        raise BadInput(
            f"`{name}` of {where} is {array.dtype} of shape {array.shape}, not rows of numbers."
        )
    return as_float32(array.reshape(len(array), -1))


def _through(head: Head, features: np.ndarray) -> np.ndarray:
    return by_chunks(lambda rows: rows @ head[0].T + head[1], features)


def _fitting_head(
    features: np.ndarray,
    logits: np.ndarray | None,
    weight: np.ndarray,
    bias: np.ndarray | None,
    where: str,
) -> Head:
    """The head that gives the logits. Keras and Flax store the weight transposed."""
    given, width = _matrix(weight, "head_weight", where), features.shape[1]
    fitting = [
        each
        for each in (given, given.T)
        if each.shape[1] == width and (logits is None or len(each) == logits.shape[1])
    ]
    if not fitting:
        classes = "classes" if logits is None else logits.shape[1]
        raise BadInput(
            f"`head_weight` of {where} has the shape {np.shape(weight)}, not ({classes}, {width})."
        )
    count = len(fitting[0])
    bias = np.zeros(count, "f4") if bias is None else _matrix(np.ravel(bias), "head_bias", where)
    if (bias := bias.ravel()).size != count:
        raise BadInput(f"`head_bias` of {where} has {bias.size} values, for {count} logits.")
    if not (np.isfinite(given).all() and np.isfinite(bias).all()):
        raise BadInput(f"The head of {where} has a NaN or an infinity.")
    if logits is None:
        return np.ascontiguousarray(fitting[0]), bias
    sample = _only_finite(np.hstack([_spaced(features), _spaced(logits)]))
    features, logits = sample[:, :width], sample[:, width:]
    gaps = [np.abs(features @ each.T + bias - logits).max(initial=0) for each in fitting]
    if min(gaps) > TOLERANCE * np.abs(logits).max(initial=0):
        raise BadInput(
            f"The head of {where} does not give its logits: they are up to {min(gaps):.3g} apart. "
            "`features` must be the last layer's input and `logits` its output, before any "
            "softmax and in the same order. Include `head_bias` if the layer has one."
        )
    return np.ascontiguousarray(fitting[np.argmin(gaps)]), bias


def _form_of(logits: np.ndarray, where: str) -> tuple[Form, bool]:
    """With whether it is certain."""
    sample = _only_finite(_spaced(logits)).astype(np.float64)
    if not len(sample):
        return "logits", False
    in_range = sample.min() >= 0 and sample.max() <= 1
    if logits.shape[1] == 1:
        if in_range and len(sample) >= _FEWEST_TO_JUDGE:
            raise BadInput(
                f"The logits of {where} all lie from 0 to 1, so they seem to be probabilities. "
                "Pass the values from before the sigmoid, or both columns: 1 - p and p."
            )
        return "logits", True
    gaps: dict[Form, float] = {
        "probabilities": np.abs(sample.sum(axis=1) - 1).max() if in_range else np.inf,
        "log-probabilities": np.abs(np.logaddexp.reduce(sample, axis=1)).max(),
    }
    varied = len(sample) > 2 and np.ptp(sample, axis=0).max() > 10 * TOLERANCE
    for form, gap in gaps.items():
        if gap <= TOLERANCE:
            return form, bool(varied or (gap < 1e-5 and sample.size > 2))
    squashed = in_range and sample.min() < 0.05 and sample.max() > 0.95
    many = len(np.unique(sample, axis=0)) >= _FEWEST_TO_JUDGE if squashed else False
    return "values from 0 to 1" if many else "logits", True


def _spaced(rows: np.ndarray) -> np.ndarray:
    return rows[:: 1 + len(rows) // _CHECKED_ROWS]


def _only_finite(rows: np.ndarray) -> np.ndarray:
    return rows[finite_rows(rows)]
