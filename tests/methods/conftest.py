from pathlib import Path

import pytest
import torch

from uqbench import Outputs, Task
from uqbench.cache import Cache
from uqbench.data.prepared import prepare
from uqbench.data.preprocessing import Preprocessing
from uqbench.inference import evaluating
from uqbench.jobs.contenders import Labels
from uqbench.jobs.fitted import Fitted
from uqbench.jobs.trained import Networks
from uqbench.networks import Architecture
from uqbench.plugins import load_registry
from uqbench.suite import Benchmark, Options


@pytest.fixture
def on_features():
    """Fit a method on features, under an untrained head, as behind a frozen backbone."""

    def fit(name, features, labels, **options):
        torch.manual_seed(0)
        method = load_registry().method(name)(**options)
        width, classes = features.shape[1], int(labels.max()) + 1
        architecture = Architecture(name="mlp", shape=(width,), classes=classes, frozen_width=width)
        model = method.build(architecture.backbone(), classes)
        method._install(architecture, [model.state_dict()], "cpu")
        unscaled = Preprocessing(geometry=None, mean=(0.0,) * width, deviation=(1.0,) * width)
        with evaluating(*method.models):
            train = Outputs(features, method.models[0](features).logits, labels)
            method.fit_on(Task(classes, unscaled, None, lambda name, member: train))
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
        networks = Networks(known[str(given)], registry, Cache(), torch.device("cpu"))
        tables = [{label: Options.model_validate(options or {})}]
        return Fitted(networks, Labels(registry, tables, {}).resolve(label), seed=0)

    return fit
