import pytest
import torch
from torch.nn import functional

from uqbench.fast import products


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("bias", [True, False])
def test_values_and_two_derivatives_are_pytorchs(monkeypatch, bias):
    monkeypatch.setattr(products, "ONE_DNN", True)
    monkeypatch.setattr(products, "LARGE", 0)
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(7, 5, bias), torch.randn(3, 4, 7, requires_grad=True)

    def derived(outputs):
        (slope,) = torch.autograd.grad(outputs.sin().sum(), inputs, create_graph=True)
        loss = outputs.square().sum() + slope.norm()
        return outputs, slope, torch.autograd.grad(loss, [inputs, *layer.parameters()])

    with products.faster_linear_layers(inputs):
        ours = layer(inputs)
    assert "_Linear" in ours.grad_fn.next_functions[0][0].name()
    expected = derived(functional.linear(inputs, layer.weight, layer.bias))
    torch.testing.assert_close(derived(ours), expected)
