"""Running trained networks and fitted methods over inputs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from typing import NoReturn

import torch
from torch import Tensor, nn

from uqbench.fast import fast_path
from uqbench.interface.method import Method, Prediction, Query
from uqbench.interface.model import Model, Outputs, embedding_of
from uqbench.interface.split import LARGEST_BATCH, BatchLimit, Split, sent
from uqbench.messages.progress import Progress
from uqbench.training.devices import precision
from uqbench.training.passes import QuickPass
from uqbench.training.randomness import seed_torch


class InvalidPrediction(ValueError):
    """A method's answer has the wrong shape, or is not a number."""


class _ReadsInputs(BaseException):
    """Passes any handler of errors in the method."""


def _withheld() -> NoReturn:
    raise _ReadsInputs


@contextmanager
def evaluating(*models: nn.Module) -> Iterator[None]:
    with torch.no_grad(), precision(training=False), ExitStack() as stack:
        # A caller's autocast would round the methods' own arithmetic too.
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device, enabled=False))
        for model in models:
            stack.enter_context(fast_path(model.eval()))
        yield


@contextmanager
def passing(model: Model, split: Split, title: str = "") -> Iterator[Iterator[Outputs]]:
    """One pass over a whole split, whose outputs come to the CPU batch by batch."""
    quickly = QuickPass(model, len(split))

    def work(rows: slice) -> Outputs:
        outputs = on_host(quickly(lambda: split.batch(rows)[0]))
        progress.advance(rows.stop - rows.start)
        return outputs

    with evaluating(), Progress(title, len(split)) as progress:
        yield split.in_batches(work)


def on_host(outputs: Outputs) -> Outputs:
    """Its features and logits, in one copy, since each waits for the device."""
    both = outputs.features, outputs.logits
    if all(each.is_cpu for each in both):
        return Outputs(*both)
    parts = torch.cat([each.flatten() for each in both]).cpu().split([x.numel() for x in both])
    return Outputs(*(x.view(y.shape).to(y.dtype) for x, y in zip(parts, both, strict=True)))


def forward(model: Model, split: Split, title: str = "") -> Outputs:
    """All of such a pass at once."""
    whole: list[Tensor] = []
    start = 0
    with passing(model, split, title) as batches:
        for batch in batches:  # into place, since joining them would take twice the memory
            parts = batch.features, batch.logits
            whole = whole or [each.new_empty(len(split), *each.shape[1:]) for each in parts]
            for own, part in zip(whole, parts, strict=True):
                own[start : start + len(part)] = part
            start += len(batch.features)
    return Outputs(whole[0], whole[1])


def predict_inputs(method: Method, inputs: Tensor, classes: int | None = None) -> Prediction:
    """Predict on one preprocessed batch."""
    query = Query(inputs.clone, lambda member: method.models[member](inputs.clone()))
    with evaluating(*method.models):
        return predict_query(method, query, len(inputs), classes, inputs.device)


def query_of(split: Split, outputs: Callable[[int], Outputs], rows: slice) -> Query:
    """A batch of a split. `outputs(member)` is that model's `forward`."""

    def take_outputs(member: int) -> Outputs:
        whole = outputs(member)
        return Outputs(batch(whole.features), batch(whole.logits))

    def batch(values: Tensor) -> Tensor:
        return sent(values[rows].clone(), split.device)

    return Query(lambda: split.batch(rows)[0], take_outputs)


def predict_split(
    method: Method,
    split: Split,
    outputs: Callable[[int], Outputs],
    classes: int,
    title: str = "",
    batches: int | None = None,
    same_noise: bool = True,
) -> Prediction:
    """Predict on a split, or its first batches. Without `same_noise` each batch has its own.

    Batches are small for the network's sake, so a method that reads only outputs gets large ones.
    """

    def work(rows: slice, withhold: bool = False) -> Prediction:
        count = rows.stop - rows.start
        query, seed = query_of(split, outputs, rows), 0 if same_noise else rows.start
        query = Query(_withheld, query.outputs) if withhold else query
        answer = predict_query(method, query, count, classes, split.device, seed)
        progress.advance(count)
        return answer

    with evaluating(*method.models), Progress(title, len(split)) as progress:
        if same_noise and not {"inputs", "layers"} & {*method.needs}:
            large = BatchLimit(LARGEST_BATCH).map(lambda rows: work(rows, True), len(split))
            with suppress(_ReadsInputs):
                return joined_predictions([*islice(large, batches)])
        return joined_predictions([*islice(split.in_batches(work), batches)])


def joined_predictions(parts: list[Prediction]) -> Prediction:
    names = [name for name, value in vars(parts[0]).items() if value is not None]
    return Prediction(**{name: torch.cat([vars(part)[name] for part in parts]) for name in names})


def predict_query(
    method: Method,
    query: Query,
    count: int,
    classes: int | None,
    device: torch.device,
    seed: int = 0,
) -> Prediction:
    """The method's answer: checked, with its confidence filled in, in float64 on the CPU."""
    if "inputs" in method.needs and (embedded := embedding_of(method.models[0])):
        tokens, query = query, Query(lambda: embedded(tokens.inputs), query.outputs)
    # With one seed for every batch, a method that samples can share its noise across inputs.
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        seed_torch(seed, device)
        answer = method.predict(query)
    if not isinstance(answer, Prediction):
        raise InvalidPrediction(f"predict must return a Prediction, not {type(answer).__name__}.")
    classes = classes or answer.log_probabilities.shape[-1]
    logs = _shaped("log_probabilities", answer.log_probabilities, (count, classes))
    scores = {"uncertainty": _shaped("uncertainty", answer.uncertainty, (count,))}
    for name in ("confidence", "aleatoric", "epistemic"):
        if (value := getattr(answer, name)) is not None:
            scores[name] = _shaped(name, value, (count,))
    # In one piece, since each copy to the host waits for the device.
    whole = torch.column_stack([logs, *(each.to(logs.device) for each in scores.values())]).cpu()
    logs = whole[:, :classes].contiguous()
    scores = dict(zip(scores, whole[:, classes:].T.contiguous(), strict=True))
    _require_sound(logs, scores)
    confidence = scores.pop("confidence", None)
    confidence = logs.amax(dim=1).exp() if confidence is None else confidence
    return Prediction(logs, confidence=confidence.clamp_max(1), **scores)


def _shaped(name: str, value: object, shape: tuple[int, ...]) -> Tensor:
    if not isinstance(value, Tensor):
        raise InvalidPrediction(f"The {name} must be a tensor, not {type(value).__name__}.")
    if value.shape != shape:
        raise InvalidPrediction(
            f"The {name} has the shape {tuple(value.shape)}. For {shape[0]} inputs it must have "
            f"the shape {shape}."
        )
    return value.detach().double()


def _require_sound(logs: Tensor, scores: dict[str, Tensor]) -> None:
    for name, value in {"log_probabilities": logs, **scores}.items():
        if value.isnan().any():
            raise InvalidPrediction(
                f"The {name} is NaN. Look for log(0), 0/0 or the root of a negative."
            )
    for name, value in scores.items():
        if name == "confidence" and (value.min() < 0 or value.max() > 1.001):
            raise InvalidPrediction("The confidence must lie between 0 and 1.")
        if not value.isfinite().all():
            raise InvalidPrediction(f"The {name} is infinite. Work with logarithms, or clamp it.")
    if not (logs.logsumexp(dim=1).abs() < 1e-3).all():
        raise InvalidPrediction("The probabilities do not sum to 1. Use log_probabilities(logits).")
