import numpy as np
import torch
from sklearn.covariance import EmpiricalCovariance

from uqbench.training.inference import predict_inputs


def test_the_score_is_the_difference_of_scikit_learns_distances(on_features, clusters):
    features, labels, queries = (tensor.double().numpy() for tensor in clusters)
    labels = labels.astype(int)
    means = np.stack([features[labels == c].mean(axis=0) for c in range(3)])
    pooled = EmpiricalCovariance(assume_centered=True).fit(features - means[labels])
    nearest = np.min([pooled.mahalanobis(queries - mean) for mean in means], axis=0)
    expected = nearest - EmpiricalCovariance().fit(features).mahalanobis(queries)
    method = on_features("relative-mahalanobis", *clusters[:2], ridge=1e-12)
    np.testing.assert_allclose(predict_inputs(method, clusters[2]).uncertainty, expected, rtol=1e-5)


def test_a_unit_that_is_dead_in_training_cancels(on_features, clusters):
    features, labels, queries = clusters
    features[:, 0] = 0
    method = on_features("relative-mahalanobis", features, labels)
    awake = predict_inputs(method, queries).uncertainty
    queries[:, 0] = 0
    torch.testing.assert_close(awake, predict_inputs(method, queries).uncertainty)
