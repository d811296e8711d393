import numpy as np
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct
from sklearn.metrics.pairwise import rbf_kernel

from uqbench.training.inference import predict_inputs


def test_the_random_features_approximate_a_gaussian_kernel(on_features, clusters):
    features, labels, queries = clusters
    options = {"random_features": 1500, "length_scale": 4, "normalise": False}
    waves = on_features("sngp", features, labels, **options).waves(queries)
    expected = rbf_kernel(queries, gamma=1 / (2 * 4**2 * 6))
    assert expected.min() < 0.1
    np.testing.assert_allclose(2 / 1500 * waves @ waves.T, expected, atol=0.1)


def test_by_default_the_features_meet_the_authors_frequencies_unnormalised(on_features, clusters):
    features, labels, queries = clusters
    model = on_features("sngp", features, labels).models[0]
    assert float(model.frequencies.std()) == pytest.approx(0.05, rel=0.05)
    torch.testing.assert_close(
        model.waves(queries), torch.cos(queries @ model.frequencies + model.phases)
    )


@pytest.mark.parametrize("score", ["variance", "dempster-shafer"])
def test_the_variance_is_that_of_scikit_learns_process(on_features, clusters, score):
    features, labels, queries = clusters
    method = on_features("sngp", features, labels, random_features=50, ridge=0.5, score=score)
    with torch.no_grad():
        train, test, logits = *map(method.waves, (features, queries)), method.models[0](queries)
    process = GaussianProcessRegressor(DotProduct(0, "fixed"), alpha=0.5).fit(train, labels)
    variances = torch.tensor(process.predict(test, return_std=True)[1] ** 2)
    shrunk = logits.logits / (1 + method.mean_field_factor * variances[:, None]).sqrt()
    answer = predict_inputs(method, queries)
    torch.testing.assert_close(answer.log_probabilities, shrunk.log_softmax(dim=1))
    if score == "variance":
        torch.testing.assert_close(answer.uncertainty, variances)
    else:
        papers = 3 / (3 + shrunk.exp().sum(dim=1))
        assert answer.uncertainty.argsort().equal(papers.argsort())
