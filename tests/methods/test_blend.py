import numpy as np
import torch
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn.preprocessing import normalize
from uqbench.methods.blend import Blend

from uqbench import Outputs


def test_it_adds_three_terms_that_are_standardised_on_the_training_data():
    random = np.random.default_rng(0)
    labels, head = np.arange(60) % 3, random.normal(size=(8, 3))
    train, queries = random.normal(size=(60, 8)) + 3 * np.eye(8)[labels], random.normal(size=(9, 8))
    bank = normalize(train)
    means = np.stack([bank[labels == label].mean(axis=0) for label in range(3)])
    covariance = np.cov((bank - means[labels]).T, bias=True)
    precision = np.linalg.inv(covariance + np.trace(covariance) / 8 * np.eye(8))

    def terms(features, first):
        nearest = np.sort(cdist(normalize(features), bank))[:, first : first + 5].mean(axis=1)
        to_a_class = cdist(normalize(features), means, "mahalanobis", VI=precision).min(axis=1)
        return np.stack([nearest, to_a_class, -logsumexp(features @ head, axis=1)], axis=1)

    own = terms(train, first=1)
    expected = ((terms(queries, first=0) - own.mean(axis=0)) / own.std(axis=0, ddof=1)).sum(axis=1)
    method = Blend()
    method.fit(Outputs(*map(torch.tensor, (train, train @ head, labels))))
    found = method.uncertainty(Outputs(torch.tensor(queries), torch.tensor(queries @ head)))
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_two_training_inputs_and_constant_logits_give_finite_ordered_scores():
    method = Blend()
    method.fit(Outputs(torch.eye(2), torch.zeros(2, 2), torch.arange(2)))
    near, far = method.uncertainty(Outputs(torch.tensor([[1, 0.1], [-1, -1]]), torch.zeros(2, 2)))
    assert near < far < 100
