"""A detector from a method that has just been fitted, in this process."""

import platform
from importlib import metadata
from typing import Any

from uqbench.detector.detector import Detector
from uqbench.detector.estimator_feed import EstimatorFeed
from uqbench.detector.feeds import given_feed
from uqbench.detector.loading import rebuilt
from uqbench.detector.manifest import Code, DetectorRecord
from uqbench.detector.training_data import training_data_in
from uqbench.experiment.prepared import Prepared
from uqbench.experiment.schema import ID_SPLITS
from uqbench.jobs.fitted import Fitted
from uqbench.networks.given_estimators import GivenEstimator
from uqbench.plugins.registry import is_built_in
from uqbench.plugins.saved import SavedMethod
from uqbench.runs.identity import UNNAMED, of_objects
from uqbench.sources.stored import WEIGHTS
from uqbench.store.code import joined
from uqbench.store.tensors import load_state, state_digest


def detector_of(
    fitted: Fitted, prepared: Prepared, label: str, keep: float, threshold: float
) -> Detector:
    """`prepared` has the benchmark's own splits, which cross-fitting leaves as they were."""
    source, saved = fitted.source, SavedMethod.of(fitted.method)
    splits = {name: each for name, each in prepared.splits.items() if name in ID_SPLITS}
    counts = {name: len(each) for name, each in splits.items()}
    shape = source.architecture.shape if source.architecture else source.shape
    about: dict[str, Any] = {
        "method": label,
        "benchmark": prepared.name,
        "seed": 0,
        "backbone": source.describe()["backbone"],
        "classes": prepared.classes,
        "columns": prepared.about["columns"],
        "keep": keep,
        "threshold": threshold,
        "code": _code(fitted),
        "versions": {"python": platform.python_version()}
        | {name: metadata.version(name) for name in ("uqbench", "torch", "numpy")},
        "training_data": training_data_in(saved, shape, counts),
        "origin": of_objects(UNNAMED, (each.digest for each in splits.values())),
    }
    return (
        _whole(fitted, prepared, saved, about)
        if source.architecture
        else _around_a_model(fitted, about)
    )


def _whole(fitted: Fitted, given: Prepared, saved: SavedMethod, about: dict[str, Any]) -> Detector:
    """As `export` makes it, with its preprocessing and its networks."""
    source = fitted.source
    seen = given.splits.get("train") or given.splits["validation"]
    record = DetectorRecord.model_validate(
        about
        | {"preprocessing": source.describe()["preprocessing"]}
        | {"frame_limits": given.kind.learn_limits(seen)}
    )
    stored = [source.cache.root / "networks" / key / WEIGHTS for key in source.encoder()]
    encoder = load_state(stored[0]) if stored else None
    return rebuilt(record, saved, encoder, source.registry, fitted.device)


def _around_a_model(fitted: Fitted, about: dict[str, Any]) -> Detector:
    method, (classifier, module) = fitted.method, fitted.source.for_detector()
    as_given, own = (
        dict(x.state_dict()) for x in (fitted.networks[0].model(method), method.models[0])
    )
    classifier.stored = not classifier.anatomy or state_digest(as_given) != state_digest(own)
    record = DetectorRecord(**about, preprocessing=None, classifier=classifier)
    if isinstance(module, GivenEstimator):
        return Detector(record, method, EstimatorFeed(module, fitted.device))
    feed = given_feed(classifier, module, len(record.classes), method.models[0], fitted.device)
    return Detector(record, method, feed)


def _code(fitted: Fitted) -> Code:
    registry, architecture = fitted.source.registry, fitted.source.architecture
    kinds = [registry.method(part.method) for part in fitted.configured.parts]
    hashes = [registry.hashes[kind] for kind in kinds]
    return Code(
        built_in={x.name: registry.hashes[x].code for x in kinds if is_built_in(x)},
        plugins=[kind.name for kind in kinds if not is_built_in(kind)],
        files=[file.name for file in registry.files],
        # A notebook's class has no file to hold it to.
        source=joined([x.code for x in hashes]) if all(x.files for x in hashes) else None,
        network=architecture.source if architecture else None,
    )
