"""Whole networks inside `fast_path`, against the same networks outside it."""

import copy
from contextlib import nullcontext
from unittest import mock

import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from uqbench.fast import fast_path


def cnn():
    return nn.Sequential(
        *(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(4, 6, 3), nn.BatchNorm2d(6, momentum=None), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(24, 5)),
    )


def odd_layers():
    frozen = nn.Conv2d(4, 4, 1).requires_grad_(False)
    return nn.Sequential(
        nn.utils.parametrizations.spectral_norm(nn.Conv2d(1, 4, 3, padding="same")),
        nn.BatchNorm2d(4, affine=False),
        nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"),
        nn.BatchNorm2d(4, track_running_stats=False),
        *(frozen, nn.Dropout(0.2), nn.ConvTranspose2d(4, 2, 2), nn.GroupNorm(1, 2), nn.Flatten(2)),
        nn.TransformerEncoderLayer(169, 13, 8, dropout=0, batch_first=True),
    )


def from_timm(name, **options):
    return lambda: timm.create_model(name, num_classes=5, **options)


NETWORKS = {
    "cnn": (cnn, (6, 1, 12, 12)),
    "odd layers": (odd_layers, (3, 1, 12, 12)),
    "timm resnet": (from_timm("test_resnet"), (4, 3, 40, 40)),
    "timm efficientnet": (from_timm("test_efficientnet"), (4, 3, 40, 40)),
    "timm convnext": (from_timm("test_convnext"), (2, 3, 32, 32)),
    "timm vit": (from_timm("test_vit", img_size=32), (2, 3, 32, 32)),
    "timm mobilenetv3": (from_timm("mobilenetv3_small_050"), (4, 3, 40, 40)),
    "resnet-18": (torchvision.models.resnet18, (4, 3, 40, 40)),
}


def penalised_step(model, inputs):
    """Everything that a step with a gradient penalty computes or changes."""
    torch.manual_seed(1)
    inputs = inputs.clone().requires_grad_()
    outputs = model(inputs)
    (gradient,) = torch.autograd.grad(outputs.sin().sum(), inputs, create_graph=True)
    penalty = (gradient.flatten(1).norm(dim=1) - 1).square().mean()
    (outputs.square().mean() + penalty).backward()
    gradients = {name: p.grad for name, p in model.named_parameters() if p.requires_grad}
    return {"outputs": outputs, "input gradient": gradient, **model.state_dict()}, gradients


def assert_same(actual, expected):
    """To 1e-10 of the largest entry, or of 1 if that is larger."""
    for got, wanted in zip(actual, expected, strict=True):
        scale = max(1.0, *(value.abs().max().item() for value in wanted.values()))
        torch.testing.assert_close(got, wanted, rtol=0, atol=1e-10 * scale)


def plain_hardsigmoid(inputs, inplace=False):
    return (inputs / 6 + 0.5).clamp(0, 1)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.slow) if n == "resnet-18" else n for n in NETWORKS]
)
def test_penalised_step_matches_plain_autograd(name):
    build, shape = NETWORKS[name]
    torch.manual_seed(0)
    plain, inputs = build().double(), torch.randn(shape).double()
    for module in plain.modules():
        if isinstance(module, nn.BatchNorm2d) and module.affine:
            nn.init.normal_(module.weight)  # not the ones and zeros that would hide a slip
            nn.init.normal_(module.bias)
    fast = copy.deepcopy(plain)
    # Both sides get one layout, because dropout draws its mask in memory order.
    inputs = inputs.to(memory_format=torch.channels_last)
    with (
        sdpa_kernel(SDPBackend.MATH),
        mock.patch.object(functional, "hardsigmoid", plain_hardsigmoid),
    ):
        expected = penalised_step(plain, inputs)
    with fast_path(fast):
        assert_same(penalised_step(fast, inputs), expected)


@pytest.mark.parametrize("name", ["cnn", "timm vit"])
@pytest.mark.parametrize("training", [True, False])
def test_first_order_step_matches_plain_autograd(name, training):
    build, shape = NETWORKS[name]
    torch.manual_seed(0)
    plain, inputs = build().double().train(training), torch.randn(shape).double()
    fast, results = copy.deepcopy(plain), []
    for model, context in (fast, fast_path(fast)), (plain, nullcontext()):
        with context:
            model(inputs).square().mean().backward()
            with torch.no_grad():
                state = {"outputs": model(inputs), **model.state_dict()}
        results.append((state, {key: p.grad for key, p in model.named_parameters()}))
    assert_same(*results)


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.calls.append((str(function), args))
        return function(*args, **(kwargs or {}))

    def of(self, name):
        return [arguments for function, arguments in self.calls if name in function]


def test_the_pass_for_the_input_gradient_computes_no_weight_gradient():
    model, inputs = cnn(), torch.randn(4, 1, 12, 12, requires_grad=True)
    with fast_path(model):
        outputs = model(inputs).sum()
        with Calls() as seen:
            torch.autograd.grad(outputs, inputs, create_graph=True)
    assert {tuple(call[-1]) for call in seen.of("convolution_backward")} == {(True, False, False)}


def test_first_order_attention_stays_fused():
    model = NETWORKS["timm vit"][0]()
    with fast_path(model), Calls() as seen:
        model(torch.randn(2, 3, 32, 32)).sum().backward()
    assert seen.of("flash_attention_for_cpu_backward")
    assert not seen.of("softmax")


def test_grey_images_give_channels_last_activations():
    layer = nn.Conv2d(1, 4, 3)
    with fast_path(layer):
        assert layer(torch.randn(2, 1, 8, 8)).stride(1) == 1


def test_weights_saved_inside_load_into_a_plain_network():
    model, plain, inputs = cnn(), cnn(), torch.randn(4, 1, 12, 12)
    with fast_path(model):
        penalised_step(model, inputs)
        torch.optim.SGD(model.parameters(), lr=0.1).step()
        saved = safetensors.torch.save(model.state_dict())
        expected = model.eval()(inputs)
    plain.load_state_dict(safetensors.torch.load(saved))
    torch.testing.assert_close(plain.eval()(inputs), expected)


def test_blocks_nest_and_leave_nothing_behind_after_an_error():
    layer, inputs = nn.Conv2d(2, 2, 1), torch.randn(1, 2, 3, 3, requires_grad=True)

    def is_fast():
        return isinstance(layer(inputs).grad_fn, torch.autograd.function.BackwardCFunction)

    with pytest.raises(KeyError), fast_path(layer):
        with fast_path(layer):
            assert is_fast()
        assert is_fast()
        raise KeyError
    assert not is_fast()


def test_only_steps_that_differentiate_their_input_pay_for_python_layers():
    layer = nn.Conv2d(2, 2, 1)

    def is_custom(differentiated):
        outputs = layer(torch.randn(1, 2, 3, 3).requires_grad_(differentiated) / 2)
        return isinstance(outputs.grad_fn, torch.autograd.function.BackwardCFunction)

    with fast_path(layer):
        assert [is_custom(flag) for flag in (False, True, False)] == [False, True, False]


def test_steps_repeat_bit_for_bit():
    first, inputs = cnn(), torch.randn(16, 1, 12, 12)
    second = copy.deepcopy(first)
    with fast_path(first):
        results = penalised_step(first, inputs), penalised_step(second, inputs)
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_function_transforms_and_autocast_take_the_ordinary_path():
    model, inputs = cnn().eval(), torch.randn(3, 1, 12, 12)

    def gradients():
        each = torch.func.vmap(torch.func.grad(lambda image: model(image[None]).sum()))(inputs)
        with torch.autocast("cpu"):
            loss = model(inputs).sum()
        return each, torch.autograd.grad(loss, model[0].weight)

    expected = gradients()
    with fast_path(model):
        torch.testing.assert_close(gradients(), expected)
