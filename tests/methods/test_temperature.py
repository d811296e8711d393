import math

import pytest
import torch
from scipy.optimize import minimize_scalar
from torch.nn import functional
from uqbench.methods.temperature import LIMIT, best_temperature

from uqbench.training.inference import predict_inputs


def test_three_right_in_four_are_given_three_quarters():
    logits, labels = torch.tensor([[5.0, 0]] * 4), torch.tensor([0, 0, 0, 1])
    assert best_temperature(logits, labels) == pytest.approx(5 / math.log(3))


@pytest.mark.parametrize("sharpness", [0.1, 1, 20])
def test_the_temperature_is_scipys_minimum(sharpness):
    torch.manual_seed(0)
    truth = 2 * torch.randn(500, 5, dtype=torch.float64)
    logits, labels = sharpness * truth, truth.softmax(dim=1).multinomial(1)[:, 0]
    found = minimize_scalar(
        lambda log: functional.cross_entropy(logits / math.exp(log), labels).item(), bounds=(-4, 4)
    )
    assert best_temperature(logits, labels) == pytest.approx(math.exp(found.x), rel=1e-4)


def test_without_an_error_the_probabilities_are_left_alone():
    assert best_temperature(torch.eye(3), torch.arange(3)) == 1


def test_a_classifier_that_is_always_wrong_stops_at_the_limit():
    assert best_temperature(-torch.eye(3), torch.arange(3)) == pytest.approx(LIMIT)


def test_the_probabilities_are_calibrated_and_the_classes_kept(on_features, clusters):
    features, labels, queries = clusters
    method = on_features("temperature", features, labels)
    expected = (method.network(queries).logits.detach() / method.temperature).softmax(dim=1)
    answer = predict_inputs(method, queries)
    assert method.temperature != 1
    torch.testing.assert_close(answer.log_probabilities.exp().float(), expected)
    torch.testing.assert_close(answer.uncertainty.float(), 1 - expected.amax(dim=1))
