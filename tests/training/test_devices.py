import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch
from torch import nn
from uqbench.benchmarks.speed import workloads

from uqbench import Backbone, BadInput, Classifier, compare
from uqbench.jobs.placement import Placement
from uqbench.plugins.registry import load_registry
from uqbench.training import devices
from uqbench.training.inference import forward, predict_split
from uqbench.training.randomness import seed_torch


@pytest.fixture
def idle_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "NVIDIA_FILES", [tmp_path])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(
    ("cuda", "visible", "words"),
    [(None, None, "built without CUDA"), ("13.0", "", "hides it"), ("13.0", None, "CUDA 13.0")],
)
def test_a_gpu_that_goes_unused_is_explained(idle_gpu, monkeypatch, cuda, visible, words):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert str(Placement()).startswith("Device: cpu. ") and words in str(Placement())
    assert str(Placement("cpu")) == "Device: cpu."
    with pytest.raises(BadInput, match=words):
        devices.choose_device("cuda")


def test_the_gpu_that_is_named_is_the_one_that_is_seeded(monkeypatch):
    current, seeded = [0], []

    @contextmanager
    def switched(device):
        current.append(device.index)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "device", switched)
    monkeypatch.setattr(torch.cuda, "manual_seed", lambda seed: seeded.append((current[-1], seed)))
    seed_torch(7, torch.device("cuda:1"))
    assert seeded == [(1, 7)]


def test_precision_holds_and_restores_whichever_switches_the_caller_used():
    # In a process of its own, since PyTorch has no way back to untouched switches.
    code = """
import torch
from torch import backends
from uqbench.training.devices import precision
leaves = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul]
read = lambda: [each.fp32_precision for each in leaves]
for setting in [
    "backends.fp32_precision = 'tf32'", "backends.fp32_precision = 'ieee'",
    "backends.cuda.matmul.fp32_precision = 'tf32'", "backends.cudnn.conv.fp32_precision = 'ieee'",
    "backends.mkldnn.matmul.fp32_precision = 'bf16'", "torch.set_float32_matmul_precision('high')",
]:
    exec(setting)
    before = read()
    with precision(training=False):
        assert read() == ["ieee"] * 4 and not backends.cudnn.allow_tf32, setting
    assert read() == before, setting
print(torch.get_float32_matmul_precision())
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "high\n", done.stderr


class Cramped(nn.Flatten):
    room = 5

    def forward(self, inputs):
        if len(inputs) > self.room:
            raise torch.OutOfMemoryError
        return super().forward(inputs)


def test_batches_shrink_until_they_fit_and_give_the_same_scores():
    model = Classifier(Backbone(layer := Cramped(), 28 * 28), 10)
    method = load_registry().method("odin")()
    method.models, method.deviation = [model], None

    def results():
        first, second = (workloads.split("paper-cnn", 23) for _ in range(2))
        return forward(model, first).logits, predict_split(method, second, None, 10).uncertainty

    cramped, layer.room = results(), 100
    torch.testing.assert_close(cramped, results(), atol=1e-4, rtol=1e-4)
    layer.room = 0
    with pytest.raises(torch.OutOfMemoryError):
        results()


def test_a_callers_batches_shrink_too(monkeypatch):
    torch.manual_seed(0)
    model, inputs = nn.Sequential(Cramped(), nn.Linear(4, 3)), torch.randn(2, 23, 4)
    labels = torch.cat([model(part).argmax(dim=1) for part in inputs[0].split(1)])
    sets = {"test": (inputs[0], labels), "ood": {"other": inputs[1]}}
    scores = compare(model, **sets, methods="energy").samples["uncertainty"]
    monkeypatch.setattr(Cramped, "room", 100)
    expected = -model(inputs.flatten(0, 1)).logsumexp(dim=1)
    assert scores.tolist() == pytest.approx(expected.tolist(), abs=1e-5)
