from pathlib import Path

import pytest
import torch

from uqbench import Outputs, Task
from uqbench.experiment.configured import Labels
from uqbench.experiment.preparing import prepare
from uqbench.experiment.schema import Benchmark, Options
from uqbench.jobs.fitted import Fitted
from uqbench.networks.architecture import Architecture
from uqbench.plugins.registry import load_registry
from uqbench.plugins.saved import equip, trained_model
from uqbench.sources.trained import Trained
from uqbench.store.cache import Cache
from uqbench.training.inference import evaluating


@pytest.fixture
def on_features():
    """Fit a method on features, under an untrained head, as behind a frozen backbone or an MLP."""

    def fit(name, features, labels, frozen=True, **options):
        torch.manual_seed(0)
        method = load_registry().method(name)(**options)
        width, classes = features.shape[1], int(labels.max()) + 1
        architecture = Architecture(
            name="mlp", shape=(width,), classes=classes, frozen_width=width if frozen else None
        )
        model = method.build(architecture.backbone(), classes)
        models = [trained_model(method, architecture, model.state_dict(), "cpu")]
        equip(method, models, method, architecture)
        with evaluating(*method.models):
            outputs = method.models[0](features)
            train = Outputs(features if frozen else outputs.features, outputs.logits, labels)
            method.fit_on(Task(classes, (1.0,) * width, None, lambda name, member: train))
        return method

    return fit


@pytest.fixture
def clusters():
    """Features and labels of three classes of unequal size, and queries far and near."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.repeat_interleave(torch.tensor([150, 100, 50]))
    mixing, centres = torch.randn(6, 6, generator=generator), torch.randn(3, 6, generator=generator)
    features = torch.randn(300, 6, generator=generator) @ mixing + 3 * centres[labels]
    return features, labels, 4 * torch.randn(40, 6, generator=generator)


@pytest.fixture(scope="session")
def on_digits():
    """Train and fit a label through the engine, on the digits 0 to 6. Gives the `Fitted`."""
    registry, known = load_registry(), {}

    def fit(label, options=None, **keys):
        given = {"train": "digits", "auxiliary": "photo-patches", "epochs": 6} | keys
        if str(given) not in known:
            known[str(given)] = prepare("digits", Benchmark.parse(given, ""), registry, Path())
        source = Trained(known[str(given)], registry, Cache(), torch.device("cpu"))
        tables = [{label: Options.model_validate(options or {})}]
        return Fitted(source, Labels(registry, tables, {}).resolve(label), seed=0)

    return fit
