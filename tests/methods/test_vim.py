import numpy as np
import pytest
import torch
from scipy.special import logsumexp

from uqbench import BadInput
from uqbench.training.inference import predict_inputs


def test_the_score_is_the_virtual_logit_plus_the_energy(on_features, clusters):
    features, labels, queries = clusters
    method = on_features("vim", features, labels, dimension=2)
    weight, bias = (p.detach().double().numpy() for p in method.last_layer.parameters())
    origin = np.linalg.lstsq(weight, -bias, rcond=None)[0]
    principal = np.linalg.svd(features.numpy() - origin, full_matrices=False)[2][:2]

    def residuals(points):
        moved = points.numpy() - origin
        return np.linalg.norm(moved - moved @ principal.T @ principal, axis=1)

    scale = (features.numpy() @ weight.T + bias).max(axis=1).mean() / residuals(features).mean()
    expected = scale * residuals(queries) - logsumexp(queries.numpy() @ weight.T + bias, axis=1)
    assert scale > 0
    np.testing.assert_allclose(predict_inputs(method, queries).uncertainty, expected, atol=1e-5)


def test_mostly_dead_units_leave_a_residual(on_features, clusters):
    features, labels, _ = clusters
    features = torch.nn.functional.pad(features, (0, 50))
    method = on_features("vim", features, labels)
    assert method.residuals(features).mean() > 1


def test_a_dimension_that_leaves_no_residual_is_refused(on_features, clusters):
    with pytest.raises(BadInput, match="span only 6"):
        on_features("vim", *clusters[:2], dimension=6)
