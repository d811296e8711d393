import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from torch import nn
from uqbench.methods import ddu

from uqbench.networks.built_in import BUILT_IN
from uqbench.training.inference import predict_inputs


@pytest.mark.parametrize("count", [300, 254], ids=["large classes", "a class of four"])
def test_the_score_is_scipys_mixture_density(on_features, clusters, count, monkeypatch):
    monkeypatch.setattr(ddu, "CHUNK", 64)
    features, labels, queries = clusters[0][:count], clusters[1][:count], clusters[2]
    classes = [features[labels == c].double().numpy() for c in range(3)]
    ridge = 1e-3 * sum(len(own) / count * own.var(axis=0, ddof=1).mean() for own in classes)
    logs = [
        multivariate_normal(own.mean(axis=0), np.cov(own.T) + ridge * np.eye(6)).logpdf(queries)
        + np.log(len(own) / count)
        for own in classes
    ]
    found = predict_inputs(on_features("ddu", features, labels, ridge=1e-3), queries).uncertainty
    np.testing.assert_allclose(found, -logsumexp(logs, axis=0), rtol=1e-5)


def test_negative_activations_leak_and_every_hidden_layer_is_bounded():
    torch.manual_seed(0)
    model = ddu.DDU().build(BUILT_IN["small-cnn"]((1, 8, 8)), 3)
    assert model(torch.randn(4, 1, 8, 8)).features.min() < 0
    layers = [m for m in model.backbone.modules() if isinstance(m, nn.Linear | nn.Conv2d)]
    assert [nn.utils.parametrize.is_parametrized(layer) for layer in layers] == [True] * 4
