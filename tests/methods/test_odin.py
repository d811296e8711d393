import torch

from uqbench.training.inference import predict_inputs


def fit_odin(on_digits, **options):
    fitted = on_digits("odin", options)
    splits = fitted.source.prepared.splits
    return fitted, fitted.source.split(splits["test"]).take(torch.arange(8))[0]


def test_each_pixel_moves_by_the_step_towards_the_predicted_class(on_digits):
    fitted, inputs = fit_odin(on_digits, step=0.01, temperature=10)
    network, (deviation,) = fitted.method.network, fitted.source.deviation
    pixels = (inputs * deviation).requires_grad_()  # from 0 to 1, less their mean

    def largest(pixels):
        return (network(pixels / deviation).logits.double() / 10).softmax(dim=1).amax(dim=1)

    before = largest(pixels)
    before.sum().backward()
    after = largest(pixels + 0.01 * pixels.grad.sign()).detach()
    assert (after > before).all()
    found = predict_inputs(fitted.method, inputs).uncertainty
    torch.testing.assert_close(found, 1 - after, rtol=1e-4, atol=0)


def test_features_move_in_the_networks_own_units(on_digits):
    fitted = on_digits("odin", train="two-moons", auxiliary=None, epochs=1, deviation=[5.0])
    method, inputs = fitted.method, torch.tensor([[0.1, 0.2]])
    seen = []
    method.network.register_forward_pre_hook(lambda _, given: seen.append(given[0].detach()))
    predict_inputs(method, inputs)
    torch.testing.assert_close((seen[1] - seen[0]).abs(), torch.full((1, 2), method.step))
