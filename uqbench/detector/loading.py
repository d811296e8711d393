"""Opening a detector's folder. It holds no code, so the caller supplies any that it needs."""

import inspect
import os
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from uqbench.detector.detector import Detector
from uqbench.detector.estimator_feed import EstimatorFeed
from uqbench.detector.feeds import RawFeed, given_feed
from uqbench.detector.manifest import MANIFEST, DetectorRecord, Manifest, read_manifest
from uqbench.interface.method import Method
from uqbench.messages.errors import BadInput
from uqbench.messages.progress import say
from uqbench.networks.calling import float_type
from uqbench.networks.given_estimators import GivenEstimator
from uqbench.networks.given_modules import GivenModule
from uqbench.networks.outputs_model import OutputsModel
from uqbench.networks.own_files import code_of
from uqbench.plugins.objects import YOURS, with_methods
from uqbench.plugins.registry import PluginUnusable, Registry, is_built_in, load_registry
from uqbench.plugins.saved import SavedMethod, equip
from uqbench.store.code import joined
from uqbench.store.files import file_digest
from uqbench.store.tensors import load_state
from uqbench.training.devices import choose_device, scoring_device
from uqbench.training.inference import evaluating
from uqbench.training.randomness import own_randomness


def load_detector(
    folder: str | os.PathLike[str],
    plugins: Iterable[Path | str | Method | type[Method]] = (),
    device: str | torch.device | None = None,
    model: Any = None,
) -> Detector:
    """Load what `uqbench export`, or a detector's `save`, wrote.

    `plugins` are the files that define its method or network, or the method's class itself. `model`
    is the classifier that `uqbench.fit` was given.
    """
    folder = Path(folder).expanduser()
    given = (
        list(plugins)
        if isinstance(plugins, Iterable) and not isinstance(plugins, str)
        else [plugins]
    )
    files = [each for each in given if isinstance(each, str | Path)]
    manifest = read_manifest(folder)
    place = scoring_device(choose_device(None if device is None else str(device)))
    objects: list[Any] = [each for each in given if each not in files]
    registry, _ = with_methods(load_registry(files), objects)
    registry = registry_for(manifest, registry)
    saved = SavedMethod.read(_verified(folder, manifest.weights), place)
    if (model is None) != (manifest.classifier is None or manifest.classifier.weights is None):
        raise BadInput(
            f"This detector was fitted on a {manifest.backbone} in Python, and does not hold it. "
            "Open it with uqbench.load_detector(folder, model=model)."
            if model is None
            else "This detector takes no `model`."
        )
    if manifest.classifier:
        return _around(model, manifest, saved, registry, place)
    encoder = load_state(_verified(folder, manifest.encoder)) if manifest.encoder else None
    return rebuilt(manifest, saved, encoder, registry, place)


def rebuilt(
    about: DetectorRecord,
    saved: SavedMethod,
    encoder_weights: dict[str, Any] | None,
    registry: Registry,
    device: torch.device,
) -> Detector:
    """An exported detector from its parts, whether or not they have been written yet."""
    architecture = saved.built_on(registry)
    if architecture.file and about.code.network not in (None, code_of(architecture.file).code):
        raise BadInput(
            f"{architecture.file} differs from the file that was benchmarked, so the threshold may "
            f'not hold. If the edit changes no score, set "network" to null in {MANIFEST}.'
        )
    shape = about.preprocessing and about.preprocessing.shape
    described = (len(about.classes), shape, encoder_weights is None)
    if described != (architecture.classes, architecture.shape, architecture.frozen_width is None):
        raise BadInput(f"The classes or sizes in {MANIFEST} do not fit its weights.")
    encoder = None
    if encoder_weights is not None:
        with torch.random.fork_rng(devices=[]):
            encoder = architecture.network()
        encoder.load_state_dict(encoder_weights)
        encoder.to(device).eval()
    assert about.preprocessing is not None
    feed = RawFeed(
        about.preprocessing.with_tokeniser(architecture.tokeniser), about.columns, device
    )
    return Detector(about, saved.restore(registry, device), feed, encoder)


def _around(
    model: Any,
    manifest: Manifest,
    saved: SavedMethod,
    registry: Registry,
    device: torch.device,
) -> Detector:
    classifier, (method,) = manifest.classifier, saved.create(registry)
    assert classifier is not None
    estimator = classifier.estimator and GivenEstimator(model, classifier.estimator)
    if estimator and estimator.weights != classifier.weights:
        raise BadInput(
            f"This {estimator.name} is not the one that the detector was fitted on, so its "
            "threshold would not hold. Load that estimator, or fit again."
        )
    module = None if model is None or estimator else GivenModule(model, device)
    if module and classifier.anatomy:
        if module.weights != classifier.weights:
            raise BadInput(
                "This model's weights are not those that the detector was fitted on, so its "
                "threshold would not hold. Load those weights, or fit again."
            )
        if not classifier.fine_steps:
            module.dtype = float_type(module.whole)
        with own_randomness(), evaluating():
            if classifier.witness:
                module.recognise(classifier.anatomy, classifier.witness)
            own = module.model(classifier.anatomy)
    else:
        own = OutputsModel(classifier.shape[0], [*saved.models[0].values()]).to(device)
    for weights in saved.models:
        own.load_state_dict(weights)
    equip(method, [own], method, None)
    method.load_state_dict(saved.fitted)
    if estimator:
        return Detector(manifest, method, EstimatorFeed(estimator, device))
    feed = given_feed(classifier, module, len(manifest.classes), own, device)
    return Detector(manifest, method, feed)


def _verified(folder: Path, name: str) -> Path:
    path = folder / name
    try:
        if path.stem.endswith(file_digest(path)[:16]):
            return path
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Copy the whole folder.") from error
    raise BadInput(f"{path} is damaged: it does not match its hash. Copy or export it again.")


def registry_for(record: DetectorRecord, registry: Registry) -> Registry:
    """In which each name means what it meant to the detector, whoever has taken it since."""
    code = record.code
    registry, hashes = registry.with_built_ins(code.built_in), dict(code.built_in)
    for name in code.plugins:
        if kind := registry.methods.get(name.lower() + YOURS):
            registry.methods[name.lower()] = kind
        try:
            if is_built_in(registry.method(name)):
                raise BadInput(name)
            hashes[name] = registry.code(name)
        except PluginUnusable:
            raise
        except BadInput:
            files = f" (the run had {', '.join(code.files)})" if code.files else ""
            raise BadInput(
                f"This detector needs the plugin that defines the method {name!r}{files}. Install "
                "it, or name its file with --plugin, or its file or class with `plugins` in Python."
            ) from None
    # A pairing's hash is that of its rule's and its host's, either of which may be the plugin.
    parts, names = list(hashes.values()), " and ".join(code.plugins)
    if not code.plugins or code.source in (None, joined(parts), joined(parts[::-1])):
        return registry
    own = {file for name in code.plugins for file in registry.hashes[registry.method(name)].files}
    built_in = {
        Path(inspect.getfile(x)).resolve() for x in registry.methods.values() if is_built_in(x)
    }
    if not (own & built_in and record.versions.get("uqbench") != version("uqbench")):
        raise BadInput(
            f"The plugin that defines {names} differs from the one that was benchmarked, so the "
            "threshold may not hold. Use that version, or run and export again. If the edit "
            f'changes no score, set "source" to null in {MANIFEST}.'
        )
    say(
        f"Warning: {names} builds on a built-in method of another release, so uqbench cannot "
        "check that your plugin is the one that was benchmarked."
    )
    return registry
