"""From the arguments of `compare` and `fit` to an experiment."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import nn

from uqbench.api.hub_models import checkpoint_keys
from uqbench.experiment.configured import Labels
from uqbench.experiment.estimator_objects import EstimatorObjects
from uqbench.experiment.experiment import Experiment
from uqbench.experiment.flags import FLAGS
from uqbench.experiment.model_objects import ModelObjects
from uqbench.experiment.objects import Objects
from uqbench.experiment.schema import ID_SPLITS, QUESTION_KEYS, Benchmark, Suite
from uqbench.experiment.table_objects import TableObjects, is_table
from uqbench.fast import prepare_process
from uqbench.interface.method import Method
from uqbench.interface.posthoc import PostHoc
from uqbench.jobs.placement import Placement
from uqbench.messages.errors import BadInput, unknown
from uqbench.networks.given_estimators import GivenEstimator, is_estimator
from uqbench.plugins.objects import with_methods
from uqbench.plugins.registry import Registry, load_registry
from uqbench.questions import QUESTIONS
from uqbench.store.cache import Cache
from uqbench.training.devices import scoring_device
from uqbench.training.randomness import own_randomness

STEP_UNITS = (
    "A method that moves its inputs takes steps in the units that the model sees. Pass "
    "`deviation`, what preprocessing divided the pixels by, for steps in pixel values."
)
# The keys that mean something where the caller's own model reads the data.
FOR_ANY_MODEL = {
    *ID_SPLITS, *QUESTION_KEYS.model_fields, "ood", "near", "far", "validation_ood", "classes",
    "deviation", "independent", "references", "limit",
}  # fmt: skip
FOR_ESTIMATORS = {*FOR_ANY_MODEL, "label", "text", "ignore", "group"}

Methods = tuple[Registry, dict[str, Any]]
"""A registry that knows them all, and by label what a suite would say about each."""


@contextmanager
def experiment_of(
    name: str,
    model: Any,
    methods: Methods,
    keys: dict[str, Any],
    options: Mapping[str, Any],
    *,
    head: Any,
    tokenizer: Any,
    device: str | torch.device | None,
    tested: bool = True,
) -> Iterator[tuple[Experiment, Placement]]:
    """`keys` are a benchmark's, with objects in place of the names of data.

    Where a model or a method is an object, the cache goes at the end, since nothing could tell that
    the object is still the same.
    """
    registry, tables = methods
    keys = {key: value for key, value in keys.items() if value is not None and value is not False}
    if (first := next((split for split in ID_SPLITS if split in keys), None)) is None:
        raise BadInput(
            f"It takes data: `train`, or with a model `{'test' if tested else 'validation'}`."
        )
    models = [] if model is None else list(model) if isinstance(model, list | tuple) else [model]
    estimators = any(map(is_estimator, models))
    raw = is_table(keys[first]) and not estimators and (model is None or bool(models))
    placement = Placement(_device_of(models) if device is None else str(device), workers=0)
    with (
        TemporaryDirectory(prefix="uqbench-") as folder,
        own_randomness(),
        torch.inference_mode(False),
    ):
        if raw:
            _require_for_tables(keys, models, head, tokenizer)
            keys |= checkpoint_keys(models, tokenizer, Path(folder)) if models else {}
            prepare_process()
        else:
            extra = keys | ({} if tokenizer is None else {"tokenizer": tokenizer})
            _require_for_a_model(extra, FOR_ESTIMATORS if estimators else FOR_ANY_MODEL, tested)
            tables = tables or {name: {} for name in registry.post_hoc}
        given = {("train", name): keys.pop(first)}
        keys = {key: _plain(key, value, given) for key, value in keys.items()}
        keys["options"] = {
            x: tables.get(x, {}) | dict(options.get(x, {})) for x in tables | {**options}
        }
        keys |= {"train": name, "methods": [*tables] or None}
        spec = Benchmark.parse(keys | ({} if raw and tested else {"hold_out": []}), "The arguments")

        objects: Objects
        if raw:
            objects = TableObjects(given, not spec.checkpoint or (tested and first == "train"))
        elif estimators:
            if models[1:] or head is not None:
                raise BadInput(
                    "A scikit-learn estimator comes alone: in no list, and with no `head`."
                )
            objects = EstimatorObjects(given, GivenEstimator(models[0]), spec)
        else:
            place = scoring_device(placement.device)
            modules = None if model is None else models
            objects = ModelObjects(
                given, modules, head, place, spec.classes, trial=bool(spec.limit)
            )
            objects = _for_methods(objects, registry, spec)
        objects.first_split, objects.tested = first, tested
        named = all(isinstance(each, str | os.PathLike) for each in models)
        lasting = raw and named and all(registry.hashes[x].files for x in registry.methods.values())
        experiment = Experiment(
            name,
            Suite(benchmarks={name: spec}),
            Path.cwd(),
            command="uqbench.compare(...)",
            registry=registry,
            objects=objects,
            cache=Cache() if lasting else Cache(Path(folder) / "cache", lasting=False),
        )
        yield experiment, placement


def methods_of(methods: Any, plugins: Iterable[Path | str]) -> Methods:
    """With no labels for None, which leaves the choice to the data and the classifier."""
    registry = load_registry([plugins] if isinstance(plugins, str | Path) else plugins)
    if methods is None:
        return registry, {}
    if isinstance(methods, str) or not isinstance(methods, Iterable):
        methods = methods.replace(" ", "").split(",") if isinstance(methods, str) else [methods]
    registry, tables = with_methods(registry, methods)
    if not tables:
        raise BadInput("`methods` names no method.")
    return registry, tables


def require_known(keys: Iterable[str], arguments: Iterable[str], but: Collection[str] = ()) -> None:
    """Of the suite keys that a call was given beside its own arguments."""
    known = Benchmark.model_fields.keys() - {"built_in", "methods", *but}
    for key in (key for key in keys if key not in known):
        raise unknown("argument", key, [*known, *arguments])


def _require_for_tables(keys: dict[str, Any], models: list[Any], head: Any, tokenizer: Any) -> None:
    if head is not None:
        raise BadInput("`head` goes with tensors or Outputs, and not with DataFrames or strings.")
    if tokenizer is not None and not models:
        raise BadInput("`tokenizer` goes with a `model`. A `backbone` brings its own.")
    if models and (both := keys.keys() & {"checkpoint", "backbone"}):
        raise BadInput(f"Give `model` or `{min(both)}`, and not both.")
    if "train" not in keys and not (models or "checkpoint" in keys):
        raise BadInput("Without a model, uqbench trains one, and that takes `train`.")


def _require_for_a_model(keys: dict[str, Any], allowed: Collection[str], tested: bool) -> None:
    for key in (key for key in keys if key not in allowed):
        raise BadInput(
            f"`{key}` is for DataFrames or strings that uqbench reads itself, and not for the "
            "inputs or outputs of this model."
        )
    asked = QUESTION_KEYS.model_construct(**keys)
    hides = any(question.hiding_key(asked) for question in QUESTIONS)  # which is refused later
    outside = hides or (isinstance(keys.get("ood"), Mapping) and keys["ood"])
    if tested and not ("test" in keys and outside):
        raise BadInput('It takes `test`, and `ood`: a dictionary of sets such as {"svhn": svhn}.')
    if not tested and "test" in keys:
        raise BadInput("A detector is not tested. Leave out `test`.")
    if not tested and "validation" not in keys:
        raise BadInput("A detector takes one model, and `validation` data to set its threshold on.")


def _for_methods(objects: ModelObjects, registry: Registry, spec: Benchmark) -> ModelObjects:
    labels, listed = Labels(registry, [spec.options], {}), spec.methods or []
    kinds = [registry.method(labels.resolve(x).method) for x in [*listed, *registry.from_files]]
    moves = spec.deviation is None and any("inputs" in kind.needs for kind in kinds)
    return replace(objects, fits=any(map(_fits, kinds)), notes_on_images=[STEP_UNITS] * moves)


def _plain(key: str, value: Any, given: dict[tuple[str, str], Any]) -> Any:
    """As a suite would have it. Data goes into `given`, under its key and its name."""
    if key not in Benchmark.data_keys():
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        many = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
        return [_plain(key, each, given) for each in value] if many else value
    if list not in FLAGS[key].types:
        given[key, key] = value
        return key
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise BadInput(f'`{key}` must be a dictionary of sets by name, such as {{"mine": data}}.')
    given |= {(key, name): each for name, each in value.items()}
    return list(value)


def _fits(kind: type[Method]) -> bool:
    """Whether a pass over the training data could be of use to it."""
    return not issubclass(kind, PostHoc) or (kind.fit, kind.fit_on) != (PostHoc.fit, PostHoc.fit_on)


def _device_of(models: list[Any]) -> str | None:
    """The GPU that the caller has put the model on, if any."""
    models = [
        x if isinstance(x, nn.Module) else getattr(x, "model", x) for x in models
    ]  # a pipeline's
    weights = (p for each in models if isinstance(each, nn.Module) for p in each.parameters())
    return next((str(each.device) for each in weights if each.is_cuda), None)
