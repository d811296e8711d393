"""From the objects that a Python caller hands over to a source of classifiers."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import nn

from uqbench.detector.handed import as_array, head_arrays, laid_out
from uqbench.experiment.choosing import AS_GIVEN, NetworkChoice
from uqbench.experiment.configured import Labels
from uqbench.experiment.prepared import Prepared
from uqbench.experiment.schema import Benchmark
from uqbench.experiment.sets import ScoredSet
from uqbench.inputs.outputs.checking import OutputsLayout, checked_labels
from uqbench.inputs.subset import Subset
from uqbench.inputs.tensors.torch_datasets import TorchData
from uqbench.interface.dataset import Data
from uqbench.interface.method import Method
from uqbench.interface.model import Outputs
from uqbench.interface.posthoc import PostHoc
from uqbench.messages.errors import BadInput
from uqbench.messages.progress import say
from uqbench.networks.given_modules import GivenModule
from uqbench.plugins.objects import with_methods
from uqbench.plugins.registry import Registry, load_registry
from uqbench.sources.arrays import Arrays
from uqbench.sources.modules import Modules, Passes
from uqbench.sources.source import Source
from uqbench.store.cache import Cache
from uqbench.training.devices import choose_device, device_line, scoring_device

LABELLED = ("train", "validation", "test")


@contextmanager
def own_randomness() -> Iterator[None]:
    """Leave the caller's random generators and number of threads as they were."""
    threads = torch.get_num_threads()
    states = np.random.get_state(), random.getstate()
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices):
            yield
    finally:
        torch.set_num_threads(threads)
        np.random.set_state(states[0])
        random.setstate(states[1])


@contextmanager
def scratch_cache() -> Iterator[Cache]:
    with (
        TemporaryDirectory(prefix="uqbench-") as folder,
        own_randomness(),
        torch.inference_mode(False),
    ):
        yield Cache(Path(folder))


def benchmark_of(
    methods: Any, plugins: Iterable[Path | str], options: Mapping[str, Any], **keys: Any
) -> tuple[Registry, Benchmark]:
    """What a suite would say, with every method checked before any data is read."""
    registry = load_registry([plugins] if isinstance(plugins, str | Path) else plugins)
    if methods is None:
        methods = registry.post_hoc
    elif isinstance(methods, str) or not isinstance(methods, Iterable):
        methods = methods.replace(" ", "").split(",") if isinstance(methods, str) else [methods]
    registry, tables = with_methods(registry, methods)
    if not tables:
        raise BadInput("`methods` names no method.")
    merged = {
        label: tables.get(label, {}) | options.get(label, {}) for label in {*tables, *options}
    }
    spec = Benchmark.parse({"methods": list(tables), "options": merged, **keys}, "The arguments")
    for label in merged:
        Labels(registry, [spec.options], {}).resolve(label)
    return registry, spec


def kinds_of(registry: Registry, spec: Benchmark) -> list[type[Method]]:
    labels = Labels(registry, [spec.options], {})
    return [
        registry.method(labels.resolve(label).method)
        for label in [*(spec.methods or []), *registry.from_files]
    ]


def fits_anything(kinds: list[type[Method]]) -> bool:
    """Whether a pass over the training data could be of use."""
    return not all(
        issubclass(kind, PostHoc) and (kind.fit, kind.fit_on) == (PostHoc.fit, PostHoc.fit_on)
        for kind in kinds
    )


def handed_source(
    model: Any,
    splits: dict[str, Any],
    ood: Mapping[str, Any],
    spec: Benchmark,
    registry: Registry,
    cache: Cache,
    device: str | torch.device | None,
    head: Any,
    shift: Mapping[str, Any] | None = None,
) -> tuple[Source, dict[str, Subset]]:
    """The source, and its OoD sets."""
    splits = {name: given for name, given in splits.items() if given is not None}
    sets = [*splits.items(), *((f"the OoD set {name}", given) for name, given in ood.items())]
    shifted = {f"the shifted set {name}": (name, given) for name, given in (shift or {}).items()}
    sets += [(name, given) for name, (_, given) in shifted.items()]
    for name, given in sets:
        if isinstance(given, Outputs) != (model is None):
            raise BadInput(
                f"Without a model, {name} must be uqbench.Outputs(features, logits, labels)."
                if model is None
                else f"With a model, {name} must hold inputs for it. Outputs need no model."
            )
    models = list(model) if isinstance(model, list | tuple) else [model]
    place = choose_device(_device_of(models) if device is None else str(device))
    say(device_line([str(place)], asked=device is not None))
    notes: list[str] = []
    passes = layout = None
    if model is None:
        read, layout = _read_arrays(sets, head, notes)
        count = layout.classes
    else:
        if not models:
            raise BadInput("The list of models is empty.")
        modules = [GivenModule(each, scoring_device(place)) for each in models]
        handed = [modules[0].reads(given, name) for name, given in sets]
        for each in handed:
            _require_alike(each, handed[0])
        passes = Passes(modules, handed[0], head)
        say(str(passes.anatomies[0]))
        read, count = map(passes.read, handed), passes.classes
    subsets = [
        _subset(spec.train if name in LABELLED else name, name, *own, count, name in shifted)
        for (name, _), own in zip(sets, read, strict=True)
    ]
    classes = _class_names(spec.classes, splits.values(), count)
    network = NetworkChoice("", outputs=layout)
    prepared = Prepared(
        spec.train, spec, classes, dict(zip(splits, subsets, strict=False)), AS_GIVEN, network
    )
    prepared.about = {"notes": notes}
    outside = zip(ood, subsets[len(splits) :], strict=False)
    for (name, given), subset in zip(
        shifted.values(), subsets[len(splits) + len(ood) :], strict=True
    ):
        _require_same_classes(name, _names_of(given), [*map(_names_of, splits.values())])
        prepared.shifted.append(ScoredSet(replace(subset, name=name), "shift"))
    named = {name: replace(subset, name=name) for name, subset in outside}
    if passes is None:
        return Arrays(prepared, registry, cache, place), named
    return Modules(passes, prepared, registry, cache, place), named


def _device_of(models: list[Any]) -> str | None:
    """The GPU that the caller has put the model on, if any."""
    weights = (p for each in models if isinstance(each, nn.Module) for p in each.parameters())
    return next((str(each.device) for each in weights if each.is_cuda), None)


def _require_alike(handed: TorchData, first: TorchData) -> None:
    """A network that pools would take images of another size without a word."""
    if len(first.shape) == 3 and handed.shape != first.shape:
        raise BadInput(
            f"The inputs of {handed.name} have the shape {handed.shape}, and those of {first.name} "
            f"{first.shape}. Give every set the same preprocessing, or the size alone would "
            "tell them apart."
        )
    if first.shape and not handed.shape:
        raise BadInput(f"The inputs of {handed.name} are of another kind than {first.name}'s.")


def _read_arrays(
    sets: list[tuple[str, Outputs]], head: Any, notes: list[str]
) -> tuple[Iterable[tuple[Data, np.ndarray | None]], OutputsLayout]:
    read, layouts = [], []
    for name, given in sets:
        inputs, layout, own = laid_out(given, head_arrays(head), name)
        layouts.append(layout)
        notes += own
        if (layout.width, layout.classes) != (layouts[0].width, layouts[0].classes):
            raise BadInput(
                f"{name} has {layout.width} features and {layout.classes} logits, but "
                f"{sets[0][0]} has {layouts[0].width} and {layouts[0].classes}."
            )
        labels = as_array(given.labels)
        read.append((Data(inputs), labels if labels is not None and labels.size else None))
    return read, layouts[0]


def _subset(
    title: str, name: str, data: Data, labels: np.ndarray | None, classes: int, shifted: bool
) -> Subset:
    if name not in LABELLED and not shifted:
        return Subset.whole(title, data, labelled=False)
    if labels is None:
        raise BadInput(f"{name} needs labels: for each input, the position of its class's logit.")
    if labels.ndim == 2 and labels.shape[1] == classes and np.isin(labels, (0, 1)).all():
        labels = labels.argmax(axis=1)
    if labels.size != len(data.inputs):
        raise BadInput(
            f"{name} has {len(data.inputs):,} inputs, and labels of shape {labels.shape}."
        )
    if labels.dtype.kind == "f" and (labels == labels.round()).all():
        labels = labels.astype(np.int64)
    labels = checked_labels(labels.ravel(), classes, name)
    return Subset.whole(title, replace(data, labels=labels), labelled=True)


def _class_names(given: Sequence[str] | None, sets: Iterable[Any], count: int) -> list[str]:
    if given is not None:
        if len(set(given)) != count or len(given) != count:
            raise BadInput(f"`classes` must be {count} distinct names, one for each logit.")
        return list(given)
    fitting = (names for names in map(_names_of, sets) if len({*names}) == len(names) == count)
    return next(fitting, [*map(str, range(count))])


def _names_of(given: Any) -> list[str]:
    """Its classes, if it has them as torchvision's data sets do."""
    while not hasattr(given, "classes") and hasattr(given, "dataset"):
        given = given.dataset
    names = getattr(given, "classes", None)
    return [*map(str, names)] if isinstance(names, list) else []


def _require_same_classes(name: str, theirs: list[str], others: list[list[str]]) -> None:
    """A folder that lacks a class numbers all later ones wrongly."""
    ours = next(filter(None, others), [])
    if ours and theirs and ours != theirs:
        differing = sorted({*ours} ^ {*theirs})
        what = f"differ in {', '.join(map(repr, differing[:12]))}" if differing else "are reordered"
        raise BadInput(
            f"The classes of the shifted set {name} {what}, so its labels do not match the ID "
            "data's. Give it the same classes, or pass it as (inputs, labels)."
        )
