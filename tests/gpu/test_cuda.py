"""CUDA against the CPU."""

import copy

import pytest
import timm
import torch
from uqbench.benchmarks.speed import workloads

from uqbench.fast import fast_path
from uqbench.training.inference import forward
from uqbench.training.loop import Trainer

pytestmark = pytest.mark.gpu
CPU, CUDA = torch.device("cpu"), torch.device("cuda" if torch.cuda.is_available() else "cpu")
NETWORKS = ["paper-cnn", "paper-resnet18"]
METHODS = ["softmax", "duq"]


@pytest.fixture(autouse=True)
def full_precision():
    """cuDNN rounds float32 convolutions to TF32 by default."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def trainer(method, network, device, augmented=True):
    train = workloads.split(network, 64, device)
    torch.manual_seed(0)
    # A wide kernel, so that the untrained DUQ has gradients to compare.
    model = workloads.model(method, network, train, length_scale=1.0)
    recipe = workloads.recipe(network, 16)
    if not augmented:  # each device has its own random numbers
        recipe = recipe.model_copy(update={"crop_padding": 0, "flip": False})
    return Trainer(model, train, recipe, seed=0)


def assert_near(actual, expected, tolerance):
    """As one vector each: single entries may flip with a ReLU or a maximum."""
    actual, expected = (torch.cat([x.cpu().flatten() for x in side]) for side in (actual, expected))
    assert expected.norm() > 0
    assert (actual - expected).norm() <= tolerance * expected.norm()


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("method", METHODS)
def test_a_step_moves_weights_and_buffers_as_on_the_cpu(method, network):
    moves = []
    for device in CUDA, CPU:
        training = trainer(method, network, device, augmented=False)
        before = copy.deepcopy(training.model)
        with fast_path(training.model):
            training.step()
        moves.append(
            [
                [new - old for new, old in zip(part(training.model), part(before), strict=True)]
                for part in (torch.nn.Module.parameters, torch.nn.Module.buffers)
            ]
        )
    for actual, expected in zip(*moves, strict=True):
        assert_near(actual, expected, 0.03)


@pytest.mark.skipif(CUDA == CPU, reason="a CPU never waits")
@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("method", [*METHODS, "spherical-duq", "sngp", "ddu"])
def test_a_step_never_waits_for_the_host(method, network):
    training = trainer(method, network, CUDA)
    with fast_path(training.model):
        training.step()  # which sends the epoch's order to the device
        torch.cuda.set_sync_debug_mode("error")
        try:
            training.step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert all(parameter.isfinite().all() for parameter in training.model.parameters())


@pytest.mark.parametrize("method", METHODS)
def test_a_network_trained_on_cuda_predicts_alike_on_the_cpu(method):
    training = trainer(method, "paper-cnn", CUDA)
    training.run()
    actual = forward(training.model, training.train).logits
    expected = forward(training.model.cpu(), workloads.split("paper-cnn", 64, CPU)).logits
    assert_near([actual], [expected], 1e-4)


@pytest.mark.parametrize(
    ("name", "options", "dtype", "tolerance"),
    [
        ("resnet18", {}, torch.float64, 1e-8),
        ("mobilenetv3_small_050", {}, torch.float64, 1e-8),
        ("test_vit", {"img_size": 64}, torch.float32, 1e-3),  # fused attention has no float64
    ],
)
def test_second_derivatives_match_the_cpu(name, options, dtype, tolerance):
    torch.manual_seed(0)
    original = timm.create_model(name, num_classes=5, **options).to(dtype)
    images, results = torch.randn(4, 3, 64, 64, dtype=dtype), []
    for device in CUDA, CPU:
        model, inputs = copy.deepcopy(original).to(device), images.to(device, copy=True)
        with fast_path(model):
            outputs = model(inputs.requires_grad_()).sin().sum()
            (gradient,) = torch.autograd.grad(outputs, inputs, create_graph=True)
            results.append(torch.autograd.grad(gradient.norm(), list(model.parameters())))
    assert_near(*results, tolerance)
