"""What a CPU can check of the GPU path. Meta tensors have a device and a shape, but no values."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from uqbench.benchmarks import workloads

from uqbench import training
from uqbench.fast import fast_path

META = torch.device("meta")
# Reading a value, or making a shape depend on values, waits for the device.
WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "bincount", "equal"}


class Offences(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.found = 0, []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.calls += 1
        if function.overloadpacket.__name__ in WAITING:
            self.found.append(f"{function} waits")
            return 0
        result = function(*args, **(kwargs or {}))
        tensors = [x for x in tree_leaves((args, kwargs, result)) if isinstance(x, torch.Tensor)]
        if any(tensor.device != META and tensor.ndim and tensor.numel() for tensor in tensors):
            self.found.append(f"{function} leaves the device")
        return result


def offences(model, network, monkeypatch):
    monkeypatch.setattr(training, "seed_everything", lambda seed, device: None)  # no generator
    train = workloads.split(network, 64, META)
    trainer = training.Trainer(model(train), train, workloads.recipe(network, 32), seed=0)
    with fast_path(trainer.model):
        trainer.batches[0]  # an epoch's order is sent to the device once
        with Offences() as seen:
            trainer.step()
            trainer.step()
    assert seen.calls > 100
    return seen.found


@pytest.mark.parametrize(
    ("method", "network", "options"),
    [
        ("softmax", "paper-resnet18", {}),
        ("duq", "paper-cnn", {}),
        ("duq", "paper-cnn", {"loss": "log-kernel", "centroid_update": "training-pass"}),
        ("duq", "paper-cnn", {"penalty_every": 2, "penalty_share": 0.5}),
        ("duq", "paper-cnn", {"penalty_share": 0.5}),
    ],
)
def test_a_step_keeps_to_one_device_and_never_waits(method, network, options, monkeypatch):
    def model(train):
        return workloads.model(method, network, train, **options)

    assert offences(model, network, monkeypatch) == []


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda loss: loss.item(), "waits"),
        (lambda loss: torch.ones(3).to(loss.device), "leaves the device"),
    ],
)
def test_the_check_catches_a_slip(slip, message, monkeypatch):
    def model(train):
        classifier = workloads.model("softmax", "paper-cnn", train)
        classifier.head.register_forward_hook(lambda _, __, out: (slip(out.sum()), out)[1])
        return classifier

    assert any(message in found for found in offences(model, "paper-cnn", monkeypatch))
