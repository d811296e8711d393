import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.metrics.pairwise import rbf_kernel

from uqbench import Batch
from uqbench.training.inference import predict_inputs

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script`")


@pytest.fixture
def method(on_features, clusters):
    """Two classes, with a posterior that is far from the prior."""
    features, labels, queries = clusters
    method = on_features("due", features, labels % 2, samples=20_000)
    processes = method.models[0].train().processes
    processes.covariance.base_kernel.lengthscale = 8.0
    strategy = processes.variational_strategy
    strategy.inducing_points.data = queries[-10:].clone()
    strategy._variational_distribution.variational_mean.data.normal_(0, 2)
    strategy._variational_distribution.chol_variational_covar.data *= 0.5
    return method


def test_the_marginals_are_those_of_a_whitened_sparse_process(method, clusters):
    queries, strategy = clusters[2], method.models[0].processes.variational_strategy
    points = strategy.inducing_points.detach().double()

    def kernel(first, second):
        return method.prior_variance * rbf_kernel(first, second, gamma=1 / (2 * 8**2))

    root = np.linalg.cholesky(kernel(points, points) + 1e-4 * np.eye(10))
    weights = np.linalg.solve(root, kernel(points, queries.double())).T
    means = weights @ strategy._variational_distribution.variational_mean.detach().numpy().T
    variances = method.prior_variance - (1 - 0.5**2) * (weights**2).sum(axis=1)
    found = [value.detach() for value in method.models[0].eval().marginals(queries)]
    np.testing.assert_allclose(found[0], means, atol=1e-3)
    np.testing.assert_allclose(found[1][:, 0] ** 2, variances, atol=1e-3)

    nodes, masses = np.polynomial.hermite_e.hermegauss(30)
    margins = (means[:, :1] - means[:, 1:]) + np.sqrt(2 * variances)[:, None] * nodes
    first = predict_inputs(method, queries).log_probabilities[:, 0].exp()
    np.testing.assert_allclose(first, expit(margins) @ masses / masses.sum(), atol=0.005)


def test_the_loss_is_gpytorchs_bound(method, clusters):
    import gpytorch

    model, inputs, labels = method.models[0], clusters[0], clusters[1] % 2
    model.training_count.fill_(20)  # so that the divergence counts
    likelihood = gpytorch.likelihoods.SoftmaxLikelihood(num_classes=2, mixing_weights=False)
    joint = gpytorch.distributions.MultitaskMultivariateNormal.from_batch_mvn(
        model.processes(inputs)
    )
    with gpytorch.settings.num_likelihood_samples(200):
        fit = likelihood.expected_log_prob(labels, joint).mean()
    expected = model.processes.variational_strategy.kl_divergence().sum() / 20 - fit
    assert model.loss(Batch(inputs, labels, 0)).item() == pytest.approx(expected.item(), abs=0.04)


def test_a_kernel_that_cannot_be_factored_shows_as_a_nan_loss(method, clusters):
    model = method.models[0]
    model.processes.variational_strategy.inducing_points.data.fill_(torch.nan)
    loss = model.loss(Batch(clusters[0], clusters[1] % 2, 0))
    loss.backward()
    assert loss.isnan()


@pytest.mark.slow
def test_finding_the_methods_imports_no_heavy_library():
    code = (
        "import sys; from uqbench.plugins.registry import load_registry;"
        "load_registry().method('due')();"
        "print(sorted({'gpytorch', 'sklearn', 'timm', 'pytorch_ood'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize("kernel", ["rbf", "matern-1/2", "matern-5/2", "rational-quadratic"])
def test_training_has_gpytorchs_values_and_gradients(on_features, clusters, kernel):
    features, labels, queries = clusters
    processes = on_features("due", features, labels, kernel=kernel).models[0].train().processes
    for weights in processes.variational_strategy._variational_distribution.parameters():
        weights.data += 0.2 * torch.randn_like(weights)
    processes.double()
    joint = processes(queries := queries.double())
    theirs = joint.mean.T, joint.stddev.T, processes.variational_strategy.kl_divergence().sum()
    sides = (*processes.in_training(queries), processes.divergence()), theirs
    torch.testing.assert_close(*sides, atol=1e-5, rtol=1e-5)
    totals = (sum(part.sin().sum() for part in side) for side in sides)
    gradients = [torch.autograd.grad(total, [*processes.parameters()]) for total in totals]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
