"""Training may not change unless `TRAINING_VERSION` does, or the cache would serve stale networks.

After raising it, run this file with Python to store what the new version gives.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch

from uqbench.experiment.configured import Labels
from uqbench.experiment.preparing import prepare
from uqbench.experiment.schema import Benchmark
from uqbench.inputs.images.geometry import Geometry
from uqbench.networks.built_in import BUILT_IN, IDENTITY
from uqbench.plugins.registry import load_registry
from uqbench.sources.opening import open_source
from uqbench.store.cache import Cache
from uqbench.training.recipe import Recipe
from uqbench.training.versions import TRAINING_VERSION

STORED = Path(__file__).with_name("trained.json")
STEPS = {"schedule": "steps", "milestones": [1], "drop_last": False, "max_gradient_norm": 0}
CASES = {name: ("softmax", {"backbone": name}) for name in BUILT_IN if name != IDENTITY} | {
    "bald-cnn": ("softmax", {"backbone": "bald-cnn", "size": 16}),
    "timm": ("softmax", {"backbone": "test_resnet", "size": 16}),
    "augmented": ("softmax", {"recipe": {"crop_padding": 2, "flip": True}}),
    "resized crop": ("softmax", {"recipe": {"smallest_crop": 0.3}}),
    "steps": ("softmax", {"backbone": "mlp", "recipe": STEPS}),
    "adamw": ("softmax", {"backbone": "paper-mlp", "recipe": {"optimizer": "adamw"}}),
    "padded": ("softmax", {"backbone": "mlp", "size": 5, "resize": "pad"}),
    "cropped": ("softmax", {"backbone": "mlp", "size": 5}),
    "hooks": ("probe", {"auxiliary": "photo-patches"}),
}
# Every hook, outliers, a starting point and a second derivative, apart from any built-in method.
PROBE = """
import numpy as np
import torch
from uqbench import Classifier, Data, Dataset, Method

class Noise(Dataset):
    name = "noise"

    def load(self, split):
        pixels = np.random.RandomState(len(split)).randint(0, 256, (20, 9, 12, 3), np.uint8)
        return Data(pixels, np.arange(20) % 3)

class Probing(Classifier):
    def loss(self, batch):
        inputs = batch.inputs.requires_grad_()
        (slope,) = torch.autograd.grad(self(inputs).logits.sum(), inputs, create_graph=True)
        return slope.square().sum() + self(batch.outliers).logits.square().mean()

    def jolt(self, given):
        self.head.bias += torch.rand(len(self.head.bias))

    before_training = after_step = after_training = jolt

class Probe(Method):
    name = "probe"
    needs = ("auxiliary", "classifier")

    def build(self, backbone, classes):
        return Probing(backbone, classes)
"""


def summary(name, folder):
    """Of the trained weights, and of how far they moved, which small changes of the loop alter."""
    (label, keys), plugin = CASES[name], folder / "probe.py"
    plugin.write_text(PROBE)
    registry = load_registry([plugin])
    recipe = {"epochs": 2, "batch_size": 8, "learning_rate": 0.01, "weight_decay": 0.1}
    keys = keys | {"recipe": recipe | keys.get("recipe", {})}
    spec = Benchmark.parse({"train": "noise", "hold_out": [2], "validation_size": 0, **keys}, "")
    prepared = prepare(name, spec, registry, folder)
    source = open_source(prepared, registry, Cache(folder), torch.device("cpu"))
    trainer = source.trainer(Labels(registry, [], {}).resolve(label), seed=1, member=1)
    start = torch.nn.utils.parameters_to_vector(trainer.model.parameters()).detach().double()
    trainer.run()
    moved = torch.nn.utils.parameters_to_vector(trainer.model.parameters()).detach() - start
    ramp = torch.arange(len(start)) % 7 + 1.0
    return [float(start @ ramp.double() / start.norm()), float((moved * ramp).norm())]


def defaults():
    """Keys leave out what is at its default, so a default may not change either."""
    return {
        "recipe": Recipe().model_dump(),
        "geometry": Geometry(height=1, width=1, channels=1).model_dump(),
    }


@pytest.mark.parametrize("name", CASES)
def test_training_gives_what_its_version_gave(name, tmp_path):
    stored = json.loads(STORED.read_text())
    assert stored["version"] == TRAINING_VERSION, __doc__
    np.testing.assert_allclose(summary(name, tmp_path), stored[name], 1e-3, err_msg=__doc__)


def test_the_defaults_are_those_of_its_version():
    stored = json.loads(STORED.read_text())["defaults"]
    for kind, values in defaults().items():
        assert values.items() >= stored[kind].items(), __doc__


if __name__ == "__main__":
    kept = json.loads(STORED.read_text()) if STORED.exists() else {}
    found = {name: summary(name, Path(tempfile.mkdtemp())) for name in CASES}
    found |= {"version": TRAINING_VERSION, "defaults": defaults()}
    # Under the same version, only new cases are added.
    STORED.write_text(
        json.dumps(found | kept if kept.get("version") == TRAINING_VERSION else found, indent=1)
        + "\n"
    )
