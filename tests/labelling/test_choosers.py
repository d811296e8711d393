"""Each way of choosing a batch, against scikit-activeml or a slow and obvious version."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare
from uqbench.methods.badge import BADGE
from uqbench.methods.bald import BALD
from uqbench.methods.core_set import CoreSet
from uqbench.methods.margin import Margin
from uqbench.methods.power_bald import PowerBALD
from uqbench.methods.typiclust import TypiClust

from uqbench import Outputs, Pool, Prediction, Query
from uqbench.networks.built_in import bald_cnn


def pool_of(features, labelled=None, logits=None, uncertainty=None):
    features = torch.as_tensor(features)
    labelled = features[:0] if labelled is None else torch.as_tensor(labelled)
    logs = None if logits is None else torch.as_tensor(logits).double().log_softmax(1)
    return Pool(
        len(features), lambda: Prediction(logs, uncertainty), lambda: features, lambda: labelled
    )


@pytest.fixture(scope="module")
def peer():
    return pytest.importorskip("skactiveml.pool")


@pytest.fixture(scope="module")
def problem():
    """200 points, of which the last 20 have labels, and a classifier that is fitted on those."""
    from skactiveml.classifier import SklearnClassifier
    from sklearn.linear_model import LogisticRegression

    random, labels = np.random.default_rng(0), np.arange(200) % 4
    points = random.normal(2 * np.eye(4, 8)[labels]).astype("f4")
    known = np.where(np.arange(200) < 180, np.nan, labels)
    model = SklearnClassifier(LogisticRegression(), classes=[0, 1, 2, 3]).fit(points, known)
    logits = torch.tensor(np.log(model.predict_proba(points[:180])))
    scores = Margin().uncertainty(Outputs(None, logits))
    return points, known, model, pool_of(points[:180], points[180:], logits, scores)


def test_margin_and_core_set_pick_what_scikit_activeml_does(peer, problem):
    points, known, model, pool = problem
    margin = peer.UncertaintySampling("margin_sampling").query(points, known, model, batch_size=30)
    assert Margin().choose_batch(pool, 30).tolist() == [*margin]
    assert CoreSet().choose_batch(pool, 30).tolist() == [
        *peer.CoreSet().query(points, known, batch_size=30)
    ]


def test_badge_starts_as_scikit_activeml_does_and_draws_by_the_gradients_distances(peer, problem):
    """scikit-activeml also counts the origin as chosen, unlike k-means++ and the authors."""
    points, known, model, pool = problem
    torch.manual_seed(0)
    first, second = torch.stack([BADGE().choose_batch(pool, 2) for _ in range(3000)]).T
    assert {*first.tolist()} == {*peer.Badge().query(points, known, model)}
    probabilities = model.predict_proba(points[:180])
    errors = probabilities - np.eye(4)[probabilities.argmax(axis=1)]
    gradients = errors[:, :, None] * points[:180, None]
    expected = np.square(gradients - gradients[first[0]]).sum(axis=(1, 2))
    parts = np.argsort(np.argsort(expected)) // 6
    counts = np.bincount(parts[second]), np.bincount(parts, expected)
    assert chisquare(counts[0], 3000 * counts[1] / counts[1].sum()).pvalue > 0.01
    assert chisquare(counts[0]).pvalue < 1e-6


def test_typiclust_picks_what_scikit_activeml_does_where_the_clusters_are_plain(peer):
    random, sizes = np.random.default_rng(0), [40, 25, 60, 31, 50, 12]
    points = np.vstack(
        [random.normal(99 * np.eye(6)[at], size=(x, 6)) for at, x in enumerate(sizes)]
    )
    points, known = points[::-1].copy(), np.full(len(points), np.nan)
    order = np.r_[1:20, 21 : len(points), 0, 20]  # one label in each of the last two clusters
    known[-2:] = 0
    theirs = peer.TypiClust(k=20, random_state=0).query(points[order], known, batch_size=4)
    np.random.seed(0)
    ours = TypiClust().choose_batch(pool_of(points[order][:-2], points[order][-2:]), 4)
    assert ours.tolist() == [*theirs]


def test_typiclust_goes_round_its_clusters_once_they_are_fewer_than_the_labels():
    points = np.random.default_rng(0).normal(np.repeat([[0], [99], [999]], [30, 20, 3], axis=0))
    np.random.seed(0)
    chosen = TypiClust(most_clusters=3).choose_batch(pool_of(points), 53).numpy()
    clusters = np.searchsorted([30, 50], chosen, side="right").tolist()
    assert clusters == [0, 1] * 20 + [0] * 10 + [2] * 3


@given(st.integers(0, 999), st.integers(1, 12), st.integers(0, 3))
def test_core_set_is_the_obvious_greedy_search_even_far_from_the_origin(seed, count, labelled):
    points = (1000 + np.random.default_rng(seed).normal(size=(12 + labelled, 3))).astype("f4")
    centres = [*range(12, len(points))]
    distances = np.linalg.norm(points[:12, None].astype(float) - points, axis=2)
    for _ in range(count):
        centres.append(int(distances[:, centres].min(axis=1, initial=np.inf).argmax()))
    assert (
        CoreSet().choose_batch(pool_of(points[:12], points[12:]), count).tolist()
        == centres[labelled:]
    )


@pytest.mark.parametrize("coldness", [1, 2])
def test_power_bald_draws_in_proportion_to_the_power_of_the_score(coldness):
    scores = torch.tensor([0.1, 0.2, 0.0, 0.3, 0.4]).double()
    pool, method = pool_of(scores[:, None], uncertainty=scores), PowerBALD(coldness=coldness)
    torch.manual_seed(0)
    drawn = torch.stack([method.choose_batch(pool, 5) for _ in range(2000)])
    assert (drawn[:, -1] == 2).all()
    weights = scores[[0, 1, 3, 4]] ** coldness
    counts = drawn[:, 0].bincount()[[0, 1, 3, 4]]
    assert chisquare(counts, 2000 * weights / weights.sum()).pvalue > 0.01


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.97])
@torch.no_grad()
def test_bald_is_the_mutual_information_of_plain_passes_with_dropout(rate):
    torch.manual_seed(0)
    method, inputs = BALD(rate=0.5, hidden_rate=rate, samples=6), 3 * torch.randn(4, 1, 16, 16)
    method.models = [network := method.build(bald_cnn((1, 16, 16)), 3).double().eval()]
    query = Query(inputs.double, None)
    torch.manual_seed(1)
    passes = network.sample(query, 6).softmax(dim=2)
    entropy = lambda p: -(p * p.log()).sum(dim=-1)  # noqa: E731
    torch.manual_seed(1)
    answer = method.predict(query)
    torch.testing.assert_close(answer.log_probabilities.exp(), passes.mean(dim=0))
    torch.testing.assert_close(
        answer.uncertainty, entropy(passes.mean(0)) - entropy(passes).mean(0)
    )


@pytest.mark.slow(seconds=30)
@pytest.mark.parametrize("method", ["margin", "core-set", "badge", "typiclust"])
def test_whole_curves_agree_with_scikit_activemls_within_their_noise(peer, method, tmp_path):
    from sklearn.datasets import load_digits
    from uqbench.benchmarks.speed import labelling

    features, labels = load_digits(return_X_y=True)
    order, budget = np.random.default_rng(0).permutation(len(labels)), [30, 15, 3]
    parts = {"train": order[:700], "test": order[700:]}
    sets = {
        x: {"features": features[at].astype("f4") / 16, "labels": labels[at]}
        for x, at in parts.items()
    }
    source = labelling.frozen_source(tmp_path, sets, budget)
    ours = np.array([labelling.our_curve(source, method, seed) for seed in range(10)])
    theirs = np.array([labelling.their_curve(sets, budget, method, seed) for seed in range(10)])
    gaps = (ours - theirs)[:, 1:].mean(axis=1)
    print(method, ours[:, 1:].mean(), theirs[:, 1:].mean(), gaps.std(ddof=1) / 10**0.5)
    assert abs(gaps.mean()) < max(0.002, 3 * gaps.std(ddof=1) / 10**0.5) < 0.025
