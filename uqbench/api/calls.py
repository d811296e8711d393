"""From the arguments of `compare` and `fit` to an experiment."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import nn

from uqbench.experiment.configured import Labels
from uqbench.experiment.experiment import Experiment
from uqbench.experiment.flags import FLAGS
from uqbench.experiment.objects import Objects
from uqbench.experiment.schema import ID_SPLITS, Benchmark, Suite
from uqbench.interface.method import Method
from uqbench.interface.posthoc import PostHoc
from uqbench.jobs.placement import Placement
from uqbench.messages.errors import BadInput
from uqbench.plugins.objects import with_methods
from uqbench.plugins.registry import Registry, load_registry
from uqbench.store.cache import Cache
from uqbench.training.devices import scoring_device
from uqbench.training.randomness import own_randomness

STEP_UNITS = (
    "A method that moves its inputs takes steps in the units that the model sees. Pass "
    "`deviation`, what preprocessing divided the pixels by, for steps in pixel values."
)


@contextmanager
def experiment_of(
    name: str,
    model: Any,
    head: Any,
    methods: tuple[Registry, dict[str, Any]],
    device: str | torch.device | None,
    keys: dict[str, Any],
    options: Mapping[str, Any],
) -> Iterator[tuple[Experiment, Placement]]:
    """`keys` are a benchmark's, with objects in place of the names of data.

    Its cache goes at the end, since nothing could tell that an object is still the same.
    """
    registry, tables = methods
    merged = {x: tables.get(x, {}) | dict(options.get(x, {})) for x in {*tables, *options}}
    keys = {key: value for key, value in keys.items() if value is not None}
    first = next(split for split in ID_SPLITS if split in keys)
    given = {("train", name): keys.pop(first)}
    for key, value in keys.items():
        keys[key] = _plain(key, value, given)
    own = {"train": name, "hold_out": [], "methods": [*tables], "options": merged}
    spec = Benchmark.parse(keys | own, "The arguments")

    labels = Labels(registry, [spec.options], {})
    kinds = [registry.method(labels.resolve(x).method) for x in [*tables, *registry.from_files]]
    models = None if model is None else list(model) if isinstance(model, list | tuple) else [model]
    placement = Placement(_device_of(models or []) if device is None else str(device), workers=0)
    place = scoring_device(placement.device)
    objects = Objects(given, models, head, place, spec.classes, first, any(map(_fits, kinds)))
    if spec.deviation is None and any("inputs" in kind.needs for kind in kinds):
        objects.notes_on_images = [STEP_UNITS]
    with (
        TemporaryDirectory(prefix="uqbench-") as folder,
        own_randomness(),
        torch.inference_mode(False),
    ):
        suite, cache = Suite(benchmarks={name: spec}), Cache(Path(folder))
        experiment = Experiment(
            name,
            suite,
            Path.cwd(),
            command="uqbench.compare(...)",
            registry=registry,
            objects=objects,
            cache=cache,
        )
        yield experiment, placement


def methods_of(methods: Any, plugins: Iterable[Path | str]) -> tuple[Registry, dict[str, Any]]:
    """A registry that knows them all, and by label what a suite would say about each."""
    registry = load_registry([plugins] if isinstance(plugins, str | Path) else plugins)
    if methods is None:
        methods = registry.post_hoc
    elif isinstance(methods, str) or not isinstance(methods, Iterable):
        methods = methods.replace(" ", "").split(",") if isinstance(methods, str) else [methods]
    registry, tables = with_methods(registry, methods)
    if not tables:
        raise BadInput("`methods` names no method.")
    return registry, tables


def _plain(key: str, value: Any, given: dict[tuple[str, str], Any]) -> Any:
    """As a suite would have it. Data goes into `given`, under its key and its name."""
    if key not in Benchmark.data_keys():
        if hasattr(value, "tolist"):
            return value.tolist()
        many = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
        return [x.item() if hasattr(x, "item") else x for x in value] if many else value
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
    weights = (p for each in models if isinstance(each, nn.Module) for p in each.parameters())
    return next((str(each.device) for each in weights if each.is_cuda), None)
