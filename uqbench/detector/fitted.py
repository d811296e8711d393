"""A detector from a method that has just been fitted on a caller's classifier."""

import platform
from importlib import metadata

from uqbench.detector.detector import Detector
from uqbench.detector.feeds import given_feed
from uqbench.detector.manifest import Code, DetectorRecord
from uqbench.detector.training_data import training_data_in
from uqbench.experiment.schema import ID_SPLITS
from uqbench.jobs.fitted import Fitted
from uqbench.plugins.registry import is_built_in
from uqbench.plugins.saved import SavedMethod
from uqbench.runs.identity import UNNAMED, of_objects
from uqbench.store.tensors import state_digest


def detector_of(fitted: Fitted, label: str, keep: float, threshold: float) -> Detector:
    source, method, prepared = fitted.source, fitted.method, fitted.source.prepared
    code, built_in = source.registry.hashes[type(method)], is_built_in(type(method))
    classifier, module = source.for_detector()
    as_given, own = (
        dict(x.state_dict()) for x in (fitted.networks[0].model(method), method.models[0])
    )
    classifier.stored = module is None or state_digest(as_given) != state_digest(own)
    splits = {name: each for name, each in prepared.splits.items() if name in ID_SPLITS}
    record = DetectorRecord(
        method=label,
        benchmark=prepared.name,
        seed=0,
        backbone=source.describe()["backbone"],
        classes=prepared.classes,
        columns=None,
        preprocessing=None,
        classifier=classifier,
        keep=keep,
        threshold=threshold,
        code=Code(
            built_in={method.name: code.code} if built_in else {},
            plugins=[] if built_in else [method.name],
            files=[file.name for file in source.registry.files],
            source=code.code
            if code.files
            else None,  # a notebook's class has no file to hold it to
        ),
        versions={"python": platform.python_version()}
        | {name: metadata.version(name) for name in ("uqbench", "torch", "numpy")},
        training_data=training_data_in(
            SavedMethod.of(method), classifier.shape, {name: len(x) for name, x in splits.items()}
        ),
        origin=of_objects(UNNAMED, (each.digest for each in splits.values())),
    )
    feed = given_feed(classifier, module, len(record.classes), method.models[0], fitted.device)
    return Detector(record, method, feed)
