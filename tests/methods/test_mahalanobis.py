import numpy as np
import pytest
import torch
from sklearn.covariance import OAS, EmpiricalCovariance
from uqbench.methods import mahalanobis

from uqbench import Outputs


def scores(train, labels, test):
    method = mahalanobis.Mahalanobis()
    method.fit(Outputs(torch.tensor(train).float(), None, torch.tensor(labels)))
    return method.uncertainty(Outputs(torch.tensor(test).float(), None)).numpy()


def test_it_agrees_with_scikit_learn_across_chunks(monkeypatch):
    monkeypatch.setattr("uqbench.interface.model.CHUNK", 32)
    random = np.random.default_rng(0)
    labels = random.choice([0, 1, 3], 200)
    train = random.normal(size=(200, 4)) @ random.normal(size=(4, 4)) + 3 * labels[:, None]
    test = 5 * random.normal(size=(40, 4))
    means = {label: train[labels == label].mean(axis=0) for label in set(labels)}
    centred = train - np.array([means[label] for label in labels])
    covariance = EmpiricalCovariance(assume_centered=True).fit(centred)
    expected = np.min([covariance.mahalanobis(test - mean) for mean in means.values()], axis=0)
    np.testing.assert_allclose(scores(train, labels, test), expected, rtol=1e-3)


@pytest.mark.parametrize("scale", [1e3, 1e-3])
def test_degenerate_features_give_finite_scores_at_any_scale(scale):
    random = np.random.default_rng(0)
    train, test = random.normal(size=(20, 512)), random.normal(size=(9, 512))
    train[:, 0] = 1
    labels = [0] * 10 + [1] * 9 + [2]
    plain = scores(train, labels, test)
    assert np.isfinite(plain).all()
    np.testing.assert_allclose(scores(scale * train, labels, scale * test), plain, rtol=1e-4)


def test_constant_features_give_finite_scores():
    assert np.isfinite(scores(np.ones((4, 3)), [0, 0, 1, 1], np.eye(3))).all()


def test_with_fewer_inputs_than_features_the_covariance_is_scikit_learns_shrunk_one():
    random = np.random.default_rng(0)
    train, queries = (random.normal(size=(n, 200)) / np.arange(1, 201) ** 0.5 for n in (100, 30))
    shrunk = OAS().fit(train)
    expected = shrunk.mahalanobis(queries) * (1 - shrunk.shrinkage_) * shrunk.shrinkage_**0.5
    np.testing.assert_allclose(scores(train, np.zeros(100, int), queries), expected, rtol=0.02)
