import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from sklearn.preprocessing import normalize
from uqbench.methods import knn

from uqbench import BadInput, Outputs


def distances(train, queries, **options):
    method = knn.KNN(**options)
    method.fit(Outputs(train, train))
    return method.uncertainty(Outputs(queries, queries)).numpy()


@given(st.integers(1, 3000), st.integers(1, 80), st.integers(2, 9), st.booleans())
def test_the_distance_is_that_of_an_exact_search(count, k, width, normalise):
    torch.manual_seed(count)
    train, queries, k = torch.randn(count, width), torch.randn(20, width), min(k, count)
    train[0] = queries[0] = 0  # which has no direction
    convert = normalize if normalise else np.asarray
    expected, _ = KDTree(convert(train.double())).query(convert(queries.double()), [k])
    found = distances(train, queries, neighbours=k, normalise=normalise)
    np.testing.assert_allclose(found, expected[:, 0], rtol=1e-4, atol=1e-6)


def test_close_neighbours_far_from_the_origin_keep_their_digits(monkeypatch):
    monkeypatch.setattr(knn, "PAIRS", 1)  # and the queries go in several chunks
    torch.manual_seed(0)
    train, queries = (1000 + 0.01 * torch.randn(550, 4)).split(500)
    expected, _ = KDTree(train.double()).query(queries.double(), [5])
    found = distances(train, queries, neighbours=5, normalise=False)
    np.testing.assert_allclose(found, expected[:, 0], rtol=1e-4)


@pytest.mark.parametrize(("count", "k"), [(20, 1), (5000, 5), (50_000, 50), (200_000, 50)])
def test_the_default_k_follows_the_size_of_the_data(count, k):
    line = torch.arange(float(count))[:, None] / count
    found = distances(line, torch.tensor([[1.0]]), normalise=False)
    assert round(found[0] * count) == k


def test_more_neighbours_than_inputs_are_refused():
    with pytest.raises(BadInput, match="6 neighbours, but only 5"):
        distances(torch.eye(5), torch.eye(5), neighbours=6)
