"""The conformance checks: a method goes through the engine on small, embedded data."""

import io
import traceback
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path
from tempfile import mkdtemp

import torch
from torch import Tensor

from uqbench.experiment.configured import Labels
from uqbench.experiment.prepared import Prepared
from uqbench.experiment.preparing import prepare
from uqbench.experiment.schema import read_suite
from uqbench.interface.method import Method, Prediction
from uqbench.jobs.choice_checks import CHOICE_CHECKS, Chooser, chooses
from uqbench.jobs.fitted import Fitted
from uqbench.messages.errors import BadInput, CheckFailed
from uqbench.plugins.registry import Registry, load_registry
from uqbench.sources.trained import Trained
from uqbench.statistics import metrics
from uqbench.store.cache import CHECKPOINT, Cache
from uqbench.store.tensors import Unsaveable, state_digest
from uqbench.store.watching import ENGINE
from uqbench.training.inference import InvalidPrediction, predict_inputs
from uqbench.training.loop import Diverged
from uqbench.training.stand_in import CPU, STAND_IN, OnTwoDevices, stand_in

SUITE = Path(__file__).with_name("checks.toml")
SHORT_STEPS = 4  # enough to show whether training repeats
PROBES = 16  # inputs of each side that are compared across batches


@dataclass(frozen=True)
class Result:
    check: str
    failure: str | None = None
    """What is wrong, and what to change."""


class Checker:
    """Checks methods, which share the trainings that it keeps in `folder`."""

    def __init__(self, folder: Path, plugins: tuple[Path, ...] = ()) -> None:
        self.folder, self.plugins = folder, plugins
        self.registry: Registry = load_registry(plugins)

    @cached_property
    def prepared(self) -> Prepared:
        ((name, spec),) = read_suite(SUITE).benchmarks.items()
        return prepare(name, spec, self.registry, self.folder)

    def source(self, folder: Path, steps: int | None = None, device: torch.device = CPU) -> Trained:
        spec = self.prepared.spec
        spec = spec.model_copy(update={"recipe": spec.recipe | {"max_steps": steps}})
        return Trained(replace(self.prepared, spec=spec), self.registry, Cache(folder), device)

    def check(self, label: str) -> Iterator[Result]:
        """Refuses a bad label at once, and then gives each result as it comes."""
        return _results(self.checks_of(label))

    def checks_of(self, label: str) -> dict[str, partial[None]]:
        """Those of its scores, and those of its choices if it makes them in a way of its own."""
        subject, checks = Subject(self, label), dict[str, partial[None]]()
        method = self.registry.method(subject.configured.method)
        if not method.selects_only:
            checks |= {name: partial(check, subject) for name, check in CHECKS.items()}
        if method.selects_only or method.choose_batch is not Method.choose_batch:
            chooser = Chooser(subject.configured, subject.source, subject.briefly)
            checks |= {name: partial(check, chooser) for name, check in CHOICE_CHECKS.items()}
        return checks


class Subject:
    """A method under test."""

    def __init__(self, checker: Checker, label: str) -> None:
        self.checker, self.unrepeatable = checker, False
        self.configured = Labels(checker.registry, [], {}).resolve(label)
        for budget in ("epochs", "max_steps", "patience"):  # a method's own may be hours long
            self.configured.trained.recipe.pop(budget, None)
        self.source = checker.source(checker.folder)
        if reason := self.source.obstacle(label, self.configured):
            raise BadInput(f"{label} cannot be checked. {reason}")
        self.sets = [each.subset for each in checker.prepared.tested]
        splits = [self.source.split(subset) for subset in self.sets]
        self.inside, self.outside = (split.take(torch.arange(PROBES))[0] for split in splits)

    def fit(self) -> None:
        self.fitted = Fitted(self.source, self.configured, seed=0)
        self.method = self.fitted.method
        self.state = _state(self.method)
        self.fitted.departures()

    def predict(self) -> None:
        self.whole = [self.fitted.predict(subset)[0] for subset in self.sets]
        self.probes = predict_inputs(self.method, torch.cat([self.inside, self.outside]))

    @property
    def has_own_model(self) -> bool:
        return "training" in self.configured.trained.create(self.checker.registry).needs

    def briefly(self, device: torch.device = CPU) -> Trained:
        """For a short training, which is made anew unless it is only the engine's classifier."""
        folder = self.checker.folder
        cache = Path(mkdtemp(dir=folder)) if self.has_own_model else folder
        return self.checker.source(cache, SHORT_STEPS, device)


def trains(subject: Subject) -> None:
    try:
        subject.fit()
    except Diverged as error:
        raise CheckFailed(f"{error} Look too for log(0) or a division by 0 in the loss.") from None


def shapes(subject: Subject) -> None:
    classes = len(subject.checker.prepared.classes)
    try:
        # Code that confuses two axes, or squeezes one, works on most other sizes.
        for count in (classes, 1, 2):
            predict_inputs(subject.method, subject.inside[:count], classes)
    except InvalidPrediction as error:
        if not any(word in str(error) for word in ("NaN", "infinite")):  # the next check's
            raise


def finite(subject: Subject) -> None:
    subject.predict()
    levels = torch.stack([subject.inside.min(), subject.inside.max(), torch.zeros(())])
    try:
        predict_inputs(subject.method, torch.stack([0 * subject.inside[0] + x for x in levels]))
    except InvalidPrediction as error:
        raise CheckFailed(f"On blank images: {error}") from None


def direction(subject: Subject) -> None:
    inside, outside = (prediction.uncertainty for prediction in subject.whole)
    if len(torch.cat([inside, outside]).unique()) == 1:
        raise CheckFailed(
            "Every input gets the same score. Look for a value that rounds to 0 or 1."
        )
    if (auroc := metrics.auroc(inside, outside)) <= 0.5:
        raise CheckFailed(
            f"Unseen classes get lower scores than known ones (AUROC {auroc:.3f}). Higher must "
            "mean less trust: if the score is a confidence, negate it."
        )


def batches(subject: Subject) -> None:
    classes = len(subject.checker.prepared.classes)
    inputs = torch.cat([subject.inside, subject.outside])
    expected = torch.cat([_answers(prediction)[:PROBES] for prediction in subject.whole])
    tolerance = _tolerance(expected)
    companies = {
        "alone": [0],
        "alone, from an unseen class,": [PROBES],
        "among known and unseen classes": list(reversed(range(2 * PROBES))),
        "in a batch with as many inputs as classes": list(range(classes)),
    }
    for company, rows in companies.items():
        gaps = (_answers(predict_inputs(subject.method, inputs[rows])) - expected[rows]).abs()
        if (gaps > tolerance[rows]).any():
            raise CheckFailed(
                f"An input's answer {company} differs by {gaps.max():.2g} from that in the test "
                "set. Take statistics in `fit` and not from the batch, keep the network in eval "
                "mode, and draw any noise once for the whole batch."
            )


def unchanged(subject: Subject) -> None:
    before, now = subject.state, _state(subject.method)
    if changed := sorted(name for name in before | now if before.get(name) != now.get(name)):
        raise CheckFailed(
            f"Predicting changed {', '.join(changed[:5])}. Set state only while training or "
            "fitting, keep the network in eval mode, and do not edit stored tensors in place."
        )


def repeats(subject: Subject) -> None:
    first, second = (Fitted(subject.briefly(), subject.configured, 0) for _ in range(2))
    answers = [predict_inputs(fitted.method, subject.inside) for fitted in (first, second)]
    if [each.stored for each in first.networks] != [each.stored for each in second.networks]:
        subject.unrepeatable = True
        what = "Two trainings with one seed gave different weights"
    elif not _answers(answers[0]).equal(_answers(answers[1])):
        what = "Two fits with one seed gave different scores"
    else:
        return
    raise CheckFailed(
        f"{what}. Draw from torch, numpy.random or random, whose global generators uqbench seeds. "
        "Give a generator of your own a seed, and keep nothing in the class or the module."
    )


def resumes(subject: Subject) -> None:
    if not subject.has_own_model:
        return
    if subject.unrepeatable:
        raise CheckFailed("This cannot be told until training repeats with one seed.")
    source = subject.briefly()

    def train(steps: int, checkpoint: Path | None) -> str:
        trainer = source.trainer(subject.configured.trained, 0, 0)
        trainer.steps, trainer.checkpoint_seconds = steps, 0
        with redirect_stderr(io.StringIO()):  # which would say that training resumes
            trainer.run(checkpoint=checkpoint)
        return state_digest(dict(trainer.model.state_dict()))

    checkpoint = source.cache.root / CHECKPOINT
    train(SHORT_STEPS // 2, checkpoint)
    if train(SHORT_STEPS, checkpoint) != train(SHORT_STEPS, None):
        raise CheckFailed(
            "Training that resumed from a checkpoint gave other weights. Keep all that changes in "
            "training in parameters or buffers (`register_buffer`), and count with `batch.step`."
        )


def saves(subject: Subject) -> None:
    path = Path(mkdtemp(dir=subject.checker.folder)) / "method.safetensors"
    subject.method.save(path)
    loaded = Method.load(path, subject.checker.plugins)
    # Other fits have run since these were scored, so state kept in the class shows here too.
    answer = predict_inputs(loaded, torch.cat([subject.inside, subject.outside]))
    expected = _answers(subject.probes)
    if ((_answers(answer) - expected).abs() > _tolerance(expected)).any():
        raise CheckFailed(
            "The loaded method gives other scores. Store what fitting finds on `self`, in a field "
            "that is not an option, and a model's state in its parameters or buffers."
        )


def moves(subject: Subject) -> None:
    inputs = torch.cat([subject.inside, subject.outside])
    with stand_in():
        method = Fitted(subject.briefly(STAND_IN), subject.configured, 0).method
        predict_inputs(method, inputs.to(STAND_IN))


CHECKS: dict[str, Callable[[Subject], None]] = {
    "trains and fits": trains,
    "shapes": shapes,
    "finite scores": finite,
    "direction of the score": direction,
    "same score in any batch": batches,
    "predicting changes nothing": unchanged,
    "same seed, same result": repeats,
    "training resumes": resumes,
    "save and load": saves,
    "on a second device": moves,
}
FOUNDATIONS = (trains, shapes, finite, chooses)  # the later checks mean nothing without these


def _results(checks: dict[str, partial[None]]) -> Iterator[Result]:
    for name, check in checks.items():
        result = _attempt(name, check)
        yield result
        if result.failure and check.func in FOUNDATIONS:
            return


def _attempt(name: str, check: Callable[[], None]) -> Result:
    try:
        check()
    except (CheckFailed, InvalidPrediction, Unsaveable) as error:
        return Result(name, str(error))
    except OnTwoDevices as error:
        return Result(
            name,
            f"On a GPU this would fail.\n{_from_own_code(error)}\nMake new tensors with "
            "`device=` or `new_zeros`, and keep a model's own in `register_buffer`.",
        )
    except (Exception, SystemExit) as error:
        return Result(name, f"It raised an error:\n{_from_own_code(error)}")
    return Result(name)


def _from_own_code(error: BaseException) -> str:
    """The traceback from the method's first frame on. The engine's are of no use to its author."""
    frames = traceback.extract_tb(error.__traceback__)
    engine = [Path(frame.filename).is_relative_to(ENGINE) for frame in frames]
    shown = frames[engine.index(False) if False in engine else -1 :]
    own = [*takewhile(lambda frame: Path(frame.filename).name != "stand_in.py", shown)]
    lines = traceback.format_list(own) + traceback.format_exception_only(error)
    return "".join(lines).rstrip()


def _answers(prediction: Prediction) -> Tensor:
    """(batch, 2 + classes): the uncertainty, the confidence and the probabilities."""
    assert prediction.confidence is not None
    columns = [prediction.uncertainty, prediction.confidence, prediction.log_probabilities.exp()]
    return torch.column_stack(columns)


def _tolerance(answers: Tensor) -> Tensor:
    # A score near 0 may be the difference of large numbers, and has their rounding error.
    return 1e-5 + 1e-4 * answers.abs().maximum(answers.abs().median(dim=0).values)


def _state(method: Method) -> dict[str, str]:
    """A hash of each thing that the method and its models hold."""
    values = {f"self.{name}": value for name, value in vars(method).items()}
    for member, model in enumerate(method.models):
        values |= {f"models[{member}].{name}": v for name, v in model.state_dict().items()}
    hashes = {}
    for name, value in values.items():
        with suppress(Unsaveable):  # which "save and load" reports
            hashes[name] = state_digest(value)
    return hashes
