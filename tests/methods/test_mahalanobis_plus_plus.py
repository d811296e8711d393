import numpy as np
import torch
from sklearn.covariance import EmpiricalCovariance
from sklearn.preprocessing import normalize
from uqbench.methods.mahalanobis_plus_plus import MahalanobisPlusPlus

from uqbench import Outputs


def test_it_is_the_distance_between_normalised_features_whatever_their_lengths():
    random = np.random.default_rng(0)
    labels = np.arange(300) % 3
    train = random.normal(size=(300, 6)) + 2 * np.eye(6)[labels]
    queries = random.normal(size=(20, 6))
    means = np.stack([normalize(train)[labels == label].mean(axis=0) for label in range(3)])
    pooled = EmpiricalCovariance(assume_centered=True).fit(normalize(train) - means[labels])
    expected = np.min([pooled.mahalanobis(normalize(queries) - mean) for mean in means], axis=0)

    method, logits = MahalanobisPlusPlus(), torch.empty(0)
    method.fit(Outputs(torch.tensor(train), logits, torch.tensor(labels)))
    stretched = torch.tensor(queries * random.uniform(0.01, 100, (20, 1)))
    np.testing.assert_allclose(method.uncertainty(Outputs(stretched, logits)), expected, rtol=1e-4)
