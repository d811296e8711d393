import pytest
import torch

from uqbench.training.inference import predict_inputs


def test_features_above_the_quantile_are_clipped_for_the_score_only(on_features):
    features = torch.arange(101.0).repeat(2, 1).T
    method = on_features("react", features, torch.arange(101) % 2)
    answer = predict_inputs(method, torch.tensor([[500.0, -3]]))
    with torch.no_grad():
        clipped, unclipped = method.last_layer(torch.tensor([[90.0, -3], [500, -3]])).double()
    assert method.threshold == pytest.approx(90)
    assert answer.uncertainty.item() == pytest.approx(-clipped.logsumexp(dim=0).item())
    assert answer.log_probabilities[0] == pytest.approx(unclipped.log_softmax(dim=0), abs=1e-4)
