import os
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from uqbench.networks.built_in import resnet18
from uqbench.networks.published import CLASSIFIERS

CIFAR = [0.491, 0.482, 0.447]


@pytest.mark.parametrize(
    ("name", "channels", "parameters"),
    # The first is worked out on paper. The others are the counts that their papers round.
    [("convnet-mnist", 1, 21_840), ("densenet100", 3, 769_162), ("resnet20", 3, 269_722)],
)
def test_a_classifier_has_its_size_and_takes_either_memory_layout(name, channels, parameters):
    torch.manual_seed(0)
    network = CLASSIFIERS[name](channels, 10).eval()
    assert sum(each.numel() for each in network.parameters()) == parameters
    inputs = torch.randn(2, 28, 28, channels).permute(0, 3, 1, 2)
    torch.testing.assert_close(network(inputs), network(inputs.contiguous()))


def test_openoods_resnet18_is_torchvisions_with_a_small_stem():
    torch.manual_seed(0)
    theirs = resnet18((3, 32, 32)).eval()
    (inner,) = (each for each in theirs.modules() if hasattr(each, "layer4"))
    inner.fc = nn.Linear(512, 7)
    ours = CLASSIFIERS["openood-resnet18"](3, 7).eval()
    weights = inner.state_dict()
    ours.load_state_dict({key.replace("downsample", "shortcut"): weights[key] for key in weights})
    inputs = torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(ours(inputs), inner(inputs))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "file", "mean", "deviation", "accuracy"),
    [
        ("convnet-mnist", "convnet-mnist", [0], [1], 0.9906),
        ("densenet100", "densenet100-cifar10-odin", CIFAR, [0.247, 0.244, 0.262], 0.9519),
        ("densenet100", "densenet100-cifar10-dice", CIFAR, [0.202, 0.199, 0.201], 0.94),
        ("resnet20", "resnet20-cifar10-0", [0.485, 0.456, 0.406], [0.229, 0.224, 0.225], 0.917),
    ],
)
def test_published_weights_load_and_classify(real_data, name, file, mean, deviation, accuracy):
    if "UQBENCH_TEST_MODELS" not in os.environ:
        pytest.skip("needs UQBENCH_TEST_MODELS, a folder with the published weights")
    stem = "mnist-test" if len(mean) == 1 else "cifar10-test"
    arrays = np.load(real_data(stem) / f"{stem}.npz")
    pixels = torch.from_numpy(arrays["images"][:200]).reshape(200, *arrays["images"].shape[1:3], -1)
    inputs = ((pixels / 255 - torch.tensor(mean)) / torch.tensor(deviation)).permute(0, 3, 1, 2)
    network = CLASSIFIERS[name](len(mean), 10).eval()
    network.load_state_dict(
        load_file(Path(os.environ["UQBENCH_TEST_MODELS"]) / f"{file}.safetensors")
    )
    with torch.no_grad():
        predicted = torch.cat([network(batch).argmax(dim=1) for batch in inputs.split(20)])
    assert (predicted.numpy() == arrays["labels"][:200]).mean() == pytest.approx(accuracy, abs=0.04)
