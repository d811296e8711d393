"""Running trained networks and fitted methods over inputs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from uqbench.data.split import Split
from uqbench.devices import precision
from uqbench.fast import fast_path
from uqbench.method import Method, Prediction, Query
from uqbench.model import Model, Outputs
from uqbench.progress import Progress
from uqbench.randomness import seed_torch


class InvalidPrediction(ValueError):
    """A method's answer has the wrong shape, or is not a number."""


@contextmanager
def evaluating(*models: nn.Module) -> Iterator[None]:
    with torch.no_grad(), precision(training=False), ExitStack() as stack:
        for model in models:
            stack.enter_context(fast_path(model.eval()))
        yield


def forward(model: Model, split: Split, title: str = "") -> Outputs:
    """One pass over a whole split."""
    features = logits = None
    start = 0
    with evaluating(model), Progress(title, len(split)) as progress:
        for inputs, _ in split.batches():
            outputs = model(inputs)
            if features is None or logits is None:
                features = outputs.features.new_empty(len(split), *outputs.features.shape[1:])
                logits = outputs.logits.new_empty(len(split), *outputs.logits.shape[1:])
            features[start : start + len(inputs)] = outputs.features
            logits[start : start + len(inputs)] = outputs.logits
            start += len(inputs)
            progress.advance(len(inputs))
    assert features is not None and logits is not None
    return Outputs(features, logits)


def predict_inputs(method: Method, inputs: Tensor) -> Prediction:
    """Predict on one preprocessed batch."""
    query = Query(inputs.clone, lambda member: method.models[member](inputs.clone()))
    with evaluating(*method.models):
        return _predict(method, query, len(inputs), inputs.device)


def predict_split(
    method: Method, split: Split, outputs: Callable[[int], Outputs], title: str = ""
) -> Prediction:
    """Predict on a whole split, for which `outputs(member)` is that model's `forward`."""

    def take(indices: Tensor) -> Tensor:
        return split.take(indices)[0]

    def take_outputs(indices: Tensor, member: int) -> Outputs:
        whole = outputs(member)
        return Outputs(whole.features[indices], whole.logits[indices])

    parts = []
    with evaluating(*method.models), Progress(title, len(split)) as progress:
        for indices in split._in_order():
            query = Query(partial(take, indices), partial(take_outputs, indices))
            parts.append(_predict(method, query, len(indices), split.device))
            progress.advance(len(indices))
    return Prediction(*(torch.cat([vars(part)[name] for part in parts]) for name in vars(parts[0])))


def _predict(method: Method, query: Query, count: int, device: torch.device) -> Prediction:
    """The method's answer: checked, with its confidence filled in, in float64 on the CPU."""
    # Every batch starts from one seed, so a method that samples can share its noise across inputs.
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        seed_torch(0, device)
        answer = method.predict(query)
    if not isinstance(answer, Prediction):
        raise InvalidPrediction(f"predict must return a Prediction, not {type(answer).__name__}.")
    assert method._architecture is not None
    shape = (count, method._architecture.classes)
    logs = _checked("log_probabilities", answer.log_probabilities, shape)
    uncertainty = _checked("uncertainty", answer.uncertainty, (count,))
    if not uncertainty.isfinite().all():
        raise InvalidPrediction("The uncertainty is infinite. Work with logarithms, or clamp it.")
    if not (logs.logsumexp(dim=1).abs() < 1e-3).all():
        raise InvalidPrediction("The probabilities do not sum to 1. Use log_probabilities(logits).")
    confidence = logs.amax(dim=1).exp() if answer.confidence is None else answer.confidence
    confidence = _checked("confidence", confidence, (count,))
    if confidence.min() < 0 or confidence.max() > 1.001:
        raise InvalidPrediction("The confidence must lie between 0 and 1.")
    return Prediction(logs, uncertainty, confidence.clamp_max(1))


def _checked(name: str, value: object, shape: tuple[int, ...]) -> Tensor:
    if not isinstance(value, Tensor):
        raise InvalidPrediction(f"The {name} must be a tensor, not {type(value).__name__}.")
    if value.shape != shape:
        raise InvalidPrediction(
            f"The {name} has the shape {tuple(value.shape)}. For {shape[0]} inputs it must have "
            f"the shape {shape}."
        )
    if value.isnan().any():
        raise InvalidPrediction(
            f"The {name} is NaN. Look for log(0), 0/0 or the root of a negative."
        )
    return value.detach().cpu().double()
