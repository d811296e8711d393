import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from scipy.stats import ortho_group

from uqbench.questions.novelty.features import project

INSIDE = np.array([[-1.0, 0], [1, 0], [-1, 0], [1, 0]])  # a spread of 1
OUTSIDE = np.array([[1.0, 0], [1, 2], [4, 4]])


@given(st.floats(1e-3, 1e3), st.integers(0, 1000))
def test_features_in_a_plane_keep_their_distances_at_any_scale_and_angle(scale, seed):
    embedding = scale * ortho_group.rvs(6, random_state=seed)[:2]
    view = project(INSIDE @ embedding + 5, OUTSIDE @ embedding + 5)
    assert view[:, 2] == pytest.approx([0, 0, 0, 0, 0, 2, 5], abs=1e-6)
    assert pdist(view[:, :2]) == pytest.approx(pdist(np.vstack([INSIDE, OUTSIDE])), abs=1e-6)


def test_an_id_feature_is_not_its_own_neighbour_and_one_dimension_is_enough():
    view = project(INSIDE[:2, :1], OUTSIDE[:, :1])
    assert view[:, 1:].tolist() == [[0, 2], [0, 2], [0, 0], [0, 0], [0, 3]]


@pytest.mark.parametrize("inside", [0 * INSIDE, INSIDE + np.inf])
def test_features_without_a_scale_have_no_view(inside):
    assert np.isnan(project(inside, OUTSIDE)).all()


def test_features_are_kept_on_request_from_the_networks_already_trained(bench):
    text = "methods = 'softmax'\n[benchmarks.digits]\ntrain = 'digits'\nbackbone = 'mlp'\n"
    assert bench(text).features.empty
    features = bench(text + "plot_features = true").features
    assert bench.jobs == ["score softmax, seed 0"]
    assert set(features[~features["is_ood"]]["label"]) == set(range(7))
    inside, outside = features.groupby("is_ood")["distance"].median()
    assert 0 < inside < outside
