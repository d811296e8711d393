import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from torch import nn
from torch.nn import functional
from uqbench.methods.duq import DUQ
from uqbench.methods.spherical_duq import SphericalDUQ

from uqbench import Backbone, Batch, Query
from uqbench.fast import fast_path
from uqbench.inputs.rows.kind import Rows
from uqbench.inputs.stored_split import StoredSplit
from uqbench.networks.architecture import Architecture
from uqbench.training.inference import forward
from uqbench.training.loop import Trainer
from uqbench.training.recipe import Recipe

AUTHORS = {"loss": "kernel", "centroid_deviation": 1.0}  # all else is the default


def network(classes=10, seed=0, **options):
    torch.manual_seed(seed)
    layers = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh())
    small = {"length_scale": 0.8, "centroid_size": 5, "weight_deviation": 0.5}
    options = AUTHORS | small | options
    return DUQ(**options).build(Backbone(layers, 6), classes).double()


def batch(step=0, count=12, classes=10):
    generator = torch.Generator().manual_seed(step)
    inputs = torch.randn(count, 4, dtype=torch.float64, generator=generator)
    return Batch(inputs, torch.randint(classes, (count,), generator=generator), step)


def kernels_by_the_formula(model, inputs):
    features, scale = model.backbone(inputs), model.options.length_scale
    columns = [
        torch.exp(-((features @ weights.T - centroid) ** 2).mean(dim=1) / (2 * scale**2))
        for weights, centroid in zip(model.weights, model.centroids, strict=True)
    ]
    return torch.stack(columns, dim=1)


def gradients(model, loss):
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(model.parameters()))])


@pytest.mark.parametrize("loss", ["kernel", "log-kernel"])
@pytest.mark.parametrize(
    ("penalty", "formula"),
    [
        ("two-sided", lambda norm: (norm - 1) ** 2),
        ("two-sided-squared", lambda norm: (norm**2 - 1) ** 2),
        ("one-sided", lambda norm: torch.maximum(norm - 1, torch.zeros_like(norm))),
    ],
)
def test_the_loss_and_its_gradients_follow_the_paper(loss, penalty, formula):
    model, data = network(loss=loss, penalty=penalty, penalty_weight=0.3), batch()
    model.backbone.layers[1].weight.data *= 4
    inputs = data.inputs.clone().requires_grad_()
    kernels = kernels_by_the_formula(model, inputs)
    norms = torch.autograd.grad(kernels.sum(), inputs, create_graph=True)[0].norm(dim=1)
    assert norms.min() < 1 < norms.max()
    targets = nn.functional.one_hot(data.labels, 10).double()
    expected = nn.functional.binary_cross_entropy(kernels, targets) + 0.3 * formula(norms).mean()
    actual = model.loss(data)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(gradients(model, actual), gradients(model, expected))


@pytest.mark.parametrize("weight", [0, 0.7])
def test_the_spherical_loss_is_autograds_through_the_scaling(weight):
    options = {"feature_length": 1.5, "loss": "log-kernel", "penalty_share": 0.5}
    model, data = network(penalty_weight=0.3, softmax_weight=weight, **options), batch(count=40)
    inputs = data.inputs[:20].clone().requires_grad_()
    kernels = torch.cat([model(part).logits for part in (inputs, data.inputs[20:])]).exp()
    norms = torch.autograd.grad(kernels.sum(), inputs, create_graph=True)[0].norm(dim=1)
    targets = nn.functional.one_hot(data.labels, 10).double()
    shares = (kernels * targets).sum(dim=1) / kernels.sum(dim=1)
    expected = (
        nn.functional.binary_cross_entropy(kernels, targets)
        + 0.3 * ((norms - 1) ** 2).mean()
        - weight * shares.log().mean()
    )
    actual = model.loss(data)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(gradients(model, actual), gradients(model, expected))


def test_the_two_sided_penalty_is_on_by_default():
    assert penalty_gradients().any()
    assert penalty_gradients().equal(penalty_gradients(penalty="two-sided"))


@pytest.mark.parametrize(("classes", "share"), [(2, 1), (10, 1), (40, 0.25)])
def test_beyond_ten_classes_the_penalty_shrinks_in_proportion(classes, share):
    def penalty(**options):
        with_it, without = network(classes, **options), network(classes, penalty_weight=0)
        return with_it.loss(batch(classes=classes)) - without.loss(batch(classes=classes))

    torch.testing.assert_close(penalty(), share * penalty(penalty_classes=0))


def test_a_thousand_classes_do_not_collapse():
    """Even after 138 steps it is a hundred times better than chance."""
    random, classes = np.random.default_rng(0), 1000
    labels = np.arange(3 * classes) % classes
    points = random.normal(size=(classes, 32))[labels] + 0.1 * random.normal(size=(len(labels), 32))
    raw = Rows(mean=(0,) * 32, deviation=(1,) * 32)
    train = StoredSplit(points, np.arange(len(labels)), labels, raw, torch.device("cpu"))
    torch.manual_seed(0)
    backbone = Architecture(name="mlp", shape=(32,), classes=classes).backbone()
    model = DUQ().build(backbone, classes)
    Trainer(model, train, Recipe(epochs=3, batch_size=64, max_gradient_norm=2), seed=0).run()
    assert (forward(model, train).logits.argmax(dim=1).numpy() == labels).mean() > 0.1


@given(st.floats(0.5, 0.999), st.integers(2, 9))
def test_centroids_are_the_ratio_of_two_moving_averages(momentum, count):
    model = network(classes=4, centroid_momentum=momentum).eval().requires_grad_(False)
    counts, sums = model.counts.clone(), model.centroids * model.counts[:, None]
    for step in range(5):
        data = batch(step, count, classes=4)
        model.after_step(data)
        features = model.backbone(data.inputs)
        for c in range(4):
            own = features[data.labels == c]
            counts[c] = momentum * counts[c] + (1 - momentum) * len(own)
            sums[c] = momentum * sums[c] + (1 - momentum) * (own @ model.weights[c].T).sum(dim=0)
    torch.testing.assert_close(model.centroids, sums / counts[:, None])
    assert "centroids" not in dict(model.named_parameters())


def test_a_class_that_stays_absent_keeps_its_centroid():
    model = DUQ(**AUTHORS, centroid_momentum=0.99).build(Backbone(nn.Identity(), 2), 2)
    before = model.requires_grad_(False).centroids[1].clone()
    for step in range(10_000):
        model.after_step(Batch(torch.ones(1, 2), torch.tensor([0]), step))
    assert torch.equal(model.centroids[1], before)
    model.after_step(Batch(torch.ones(1, 2), torch.tensor([1]), 0))
    torch.testing.assert_close(model.centroids[1], model.weights[1].sum(dim=1))


def test_inputs_whose_kernels_underflow_keep_distinct_scores_and_the_nearest_class():
    method = DUQ(length_scale=0.1, centroid_size=1)
    model = method.build(Backbone(nn.Identity(), 1), 2).requires_grad_(False)
    model.weights.fill_(1)
    model.centroids.copy_(torch.tensor([[-10.0], [0.0]]))
    outputs = model(torch.tensor([[math.sqrt(2.5)], [math.sqrt(3.0)]]))
    assert outputs.logits.exp().max() == 0
    prediction = method.predict(Query(None, lambda member: outputs))
    assert prediction.uncertainty.tolist() == pytest.approx([125, 150])
    assert prediction.log_probabilities.argmax(dim=1).tolist() == [1, 1]
    assert prediction.confidence.tolist() == pytest.approx(
        [math.exp(-125), math.exp(-150)], abs=0, rel=1e-3
    )


@pytest.mark.parametrize("loss", ["kernel", "log-kernel"])
def test_a_zero_input_gradient_and_a_kernel_of_one_stay_finite(loss):
    model = network(loss=loss).float()
    model.weights.data.zero_()
    model.centroids.zero_()
    value = model.loss(Batch(batch().inputs.float(), batch().labels, 0))
    assert value.isfinite() and gradients(model, value).isfinite().all()


def penalty_gradients(step=0, data=None, **options):
    with_it, without = network(**options).eval(), network(**options | {"penalty_weight": 0}).eval()
    data = data or Batch(batch(count=80).inputs, batch(count=80).labels, step)
    return gradients(with_it, with_it.loss(data)) - gradients(without, without.loss(data))


def test_a_penalty_on_every_fourth_step_has_four_times_the_weight():
    torch.testing.assert_close(penalty_gradients(8, penalty_every=4), 4 * penalty_gradients())
    assert not penalty_gradients(9, penalty_every=4).any()


def test_a_penalty_on_part_of_the_batch_is_that_parts_penalty():
    quarter = Batch(batch(count=80).inputs[:20], batch(count=80).labels[:20], 0)
    torch.testing.assert_close(
        penalty_gradients(penalty_share=0.25), penalty_gradients(data=quarter)
    )


def test_the_training_pass_updates_centroids_as_a_second_pass_of_the_same_network_would():
    one, two = network(centroid_update="training-pass", penalty_share=0.5).eval(), network().eval()
    for model in (one, two):
        model.loss(batch(count=40))
        with torch.no_grad():
            model.after_step(batch(count=40))
    torch.testing.assert_close(one.centroids, two.centroids)


@pytest.mark.parametrize(
    ("classes", "options", "size"),
    [
        (10, {}, 512),
        (10, {"largest_centroid": 128}, 128),
        (1000, {}, 24),
        (1000, {"largest_centroid": 0}, 32),
    ],
)
def test_the_default_centroid_size_shrinks_for_many_classes(classes, options, size):
    model = DUQ(**options).build(Backbone(nn.Identity(), 512), classes)
    assert model.weights.shape == (classes, size, 512)


@pytest.mark.parametrize("size", [3, 8, 20])
def test_the_first_matrices_are_one_orthogonal_matrix_of_the_given_deviation(size):
    model = SphericalDUQ(centroid_size=size, weight_deviation=0.3).build(
        Backbone(nn.Identity(), 8), 4
    )
    first, *others = model.weights.detach()
    assert all(torch.equal(first, other) for other in others)
    assert float(first.square().mean().sqrt()) == pytest.approx(0.3)
    stretches = torch.linalg.svdvals(first)
    assert float(stretches.min()) == pytest.approx(float(stretches.max()), rel=1e-4)


def test_centroids_leave_their_start_as_fast_among_many_classes_as_among_few():
    def moved(classes):
        model = DUQ(centroid_size=1).build(Backbone(nn.Identity(), 1), classes)
        model.requires_grad_(False).weights.fill_(1)
        for step in range(500):
            labels = (100 * step + torch.arange(100)) % classes
            model.after_step(Batch(torch.ones(100, 1), labels, step))
        return float(model.centroids.mean())

    assert moved(1000) == pytest.approx(moved(10), rel=0.01)
    assert 0.3 < moved(10) < 0.4


@pytest.mark.parametrize("name", ["test_vit", "mobilenetv3_small_050"])
def test_it_trains_on_networks_without_a_native_second_derivative(name):
    torch.manual_seed(0)
    backbone = Architecture(name=name, shape=(3, 32, 32), classes=2).backbone()
    model = DUQ(**AUTHORS | {"centroid_deviation": 0.1}, length_scale=1, centroid_size=4).build(
        backbone, 2
    )
    unpenalised = copy.deepcopy(model)
    unpenalised.options = DUQ(**model.options.options | {"penalty_weight": 0})
    data = Batch(torch.randn(4, 3, 32, 32), torch.tensor([0, 1, 0, 1]), 0)
    with fast_path(model):
        penalised, plain = (gradients(m, m.loss(data)) for m in (model, unpenalised))
    assert penalised.isfinite().all() and not torch.equal(penalised, plain)


def test_even_a_rare_class_starts_at_its_mean():
    labels = np.array([0] * 2999 + [1])
    raw = Rows(mean=(0,), deviation=(1,))
    train = StoredSplit(labels[:, None] + 1.0, np.arange(3000), labels, raw, torch.device("cpu"))
    torch.manual_seed(0)
    model = DUQ(centroid_size=3).build(Backbone(nn.Identity(), 1), 2).requires_grad_(False)
    model.before_training(train)
    torch.testing.assert_close(model.centroids, model.weights[:, :, 0] * torch.tensor([[1], [2]]))


def test_the_extra_layer_is_a_linear_map_of_the_backbones_features():
    model, inputs = network(extra_layer=True).eval(), batch().inputs
    backbone, layer = model.backbone.layers
    assert layer.weight.shape == (6, 6)
    expected = backbone(inputs) @ layer.weight.T + layer.bias
    torch.testing.assert_close(model(inputs).features, expected)


def test_only_features_longer_than_in_training_change_the_kernels_by_their_length():
    points = np.random.default_rng(0).normal(size=(50, 3))
    raw = Rows(mean=(0,) * 3, deviation=(1,) * 3)
    train = StoredSplit(points, np.arange(50), np.arange(50) % 2, raw, torch.device("cpu"))
    torch.manual_seed(0)
    model = SphericalDUQ().build(Backbone(nn.Identity(), 3), 2).requires_grad_(False).eval()
    model.before_training(train)
    model.after_training(train)
    longest = np.linalg.norm(points, axis=1).max()
    outputs = model(torch.tensor([[0.01], [0.5], [1], [30]]) * longest * torch.eye(3)[0])
    assert outputs.features[:, 0].tolist() == pytest.approx([5, 5, 5, 150], rel=1e-5)
    assert outputs.logits[3].max() < 100 * outputs.logits[0].max()


@pytest.mark.parametrize("name", ["duq", "spherical-duq", "rbf"])
def test_the_feature_distance_is_to_the_nearest_class_mean_and_changes_no_prediction(
    on_features, clusters, name
):
    features, labels, queries = clusters
    features, labels = functional.normalize(features) * 5, 2 * labels  # classes 1 and 3 are absent

    def predict(score):
        method = on_features(name, features, labels, feature_length=5, score=score)
        return method.predict(Query(lambda: queries, lambda member: method.models[0](queries)))

    found, plain = predict("feature-distance"), predict("distance")
    means = np.stack([features[labels == label].mean(dim=0) for label in (0, 2, 4)])
    expected = cdist(5 * functional.normalize(queries), means).min(axis=1)
    np.testing.assert_allclose(found.uncertainty.detach(), expected, 1e-5)
    assert found.epistemic.equal(found.uncertainty)
    assert found.log_probabilities.equal(plain.log_probabilities)


@pytest.mark.parametrize(
    ("name", "length", "frozen", "default"),
    [
        ("spherical-duq", 5, False, "feature-distance"),
        ("spherical-duq", 0, False, "distance"),
        ("spherical-duq", 5, True, "distance"),
        ("duq", 5, False, "distance"),
        ("rbf", 5, False, "distance"),
    ],
)
def test_only_the_spherical_score_leaves_out_w_for_trained_features_of_a_fixed_length(
    on_features, clusters, name, length, frozen, default
):
    features, labels, queries = clusters

    def scores(**options):
        method = on_features(name, features, labels, frozen, feature_length=length, **options)
        query = Query(lambda: queries, lambda member: method.models[0](queries))
        return method.predict(query).uncertainty

    same = [each for each in ("distance", "feature-distance") if scores(score=each).equal(scores())]
    assert same == [default]


def test_a_subclass_with_its_own_fit_keeps_the_papers_score(on_features, clusters, monkeypatch):
    features, labels, queries = clusters
    monkeypatch.setattr(SphericalDUQ, "fit_on", lambda self, task: None)
    method = on_features("spherical-duq", features, labels, frozen=False)
    outputs = method.models[0](queries)
    found = method.predict(Query(lambda: queries, lambda member: outputs))
    assert found.uncertainty.equal(-outputs.logits.amax(dim=1).double())
