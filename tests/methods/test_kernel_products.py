"""DUQ's written-out gradients, against autograd."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from uqbench.methods._products import LARGE, product
from uqbench.methods.duq import DUQ
from uqbench.methods.rbf import RBF
from uqbench.methods.spherical_duq import SphericalDUQ

from uqbench import Batch
from uqbench.inputs.rows.kind import Rows
from uqbench.inputs.stored_split import StoredSplit
from uqbench.networks.architecture import Architecture
from uqbench.training.loop import Trainer
from uqbench.training.recipe import Recipe

PENALTIES = {
    "two-sided": lambda norm: (norm - 1) ** 2,
    "two-sided-squared": lambda norm: (norm**2 - 1) ** 2,
    "one-sided": lambda norm: (norm - 1).relu(),
}


def head(method, width, classes):
    frozen = Architecture(name="identity", shape=(width,), classes=classes, frozen_width=width)
    return method.build(frozen.backbone(), classes)


@given(
    st.tuples(st.integers(2, 12), st.integers(1, 5), st.integers(2, 6), st.integers(1, 40)),
    st.floats(0.3, 3),
    st.sampled_from([0, 0.4]),
    st.sampled_from(list(PENALTIES)),
    st.sampled_from([(0, 0, 1), (2, 1, 0.125)]),
    st.integers(0, 1000),
)
def test_on_frozen_features_the_loss_and_its_gradient_are_autograds(
    sizes, scale, weight, penalty, form, seed
):
    (classes, size, width, count), (length, softmax, share) = sizes, form
    torch.manual_seed(seed)
    method = DUQ(
        length_scale=scale, centroid_size=size, centroid_deviation=0.5, weight_deviation=0.7,
        penalty=penalty, penalty_weight=weight, penalty_classes=0, feature_length=length,
        softmax_weight=softmax, penalty_share=share,
    )  # fmt: skip
    model = head(method, width, classes).double()
    inputs = torch.randn(count, width, dtype=torch.float64, requires_grad=True)
    labels = torch.randint(classes, (count,))

    features = length * functional.normalize(inputs) if length else inputs
    offsets = torch.einsum("cnd,bd->bcn", model.weights, features) - model.centroids
    logs = -offsets.square().mean(dim=2) / (2 * scale**2)
    own = functional.one_hot(labels, classes).bool()
    terms = logs.where(own, torch.log1p(-logs.clamp_max(-1e-6).exp()))
    norms = torch.autograd.grad(logs.exp().sum(), inputs, create_graph=True)[0].norm(dim=1)
    penalised = norms[:16] if share < 1 and count >= 32 else norms
    expected = (
        -0.1 * terms.sum(dim=1).mean()
        + softmax * functional.cross_entropy(logs, labels)
        + weight * PENALTIES[penalty](penalised).mean()
    )
    actual = model.loss(Batch(inputs.detach(), labels, 0))
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, model.weights) for x in (actual, expected)))


@pytest.mark.parametrize("count", [0, 1, 9])
def test_a_large_product_is_the_plain_one_in_any_layout(count):
    torch.manual_seed(0)
    large, small = torch.randn(LARGE // 64, 64), torch.randn(count, 64)
    for left, right in [(large, small.T), ((large @ small.T).T, large), (large @ small.T, small)]:
        expected = (left.double() @ right.double()).float()
        torch.testing.assert_close(product(left, right), expected, rtol=1e-4, atol=1e-2)


def trained(method, points, labels):
    raw = Rows(mean=(0,) * points.shape[1], deviation=(1,) * points.shape[1])
    train = StoredSplit(points, np.arange(len(labels)), labels, raw, torch.device("cpu"))
    torch.manual_seed(0)
    model = head(method, points.shape[1], labels.max() + 1)
    Trainer(model, train, Recipe(epochs=2, batch_size=20, max_gradient_norm=2), seed=0).run()
    return model(torch.tensor(points)).logits.detach()


@pytest.mark.parametrize("method", [DUQ, RBF, SphericalDUQ])
def test_short_frozen_features_give_the_same_kernels_whatever_their_scale(method):
    points, labels = np.random.default_rng(0).normal(size=(60, 8)).astype("f4"), np.arange(60) % 3
    options = {"penalty_weight": 0} if method is SphericalDUQ else {}
    first, second = (trained(method(**options), points / by, labels) for by in (4, 64))
    torch.testing.assert_close(first, second, rtol=1e-3, atol=1e-3)


def test_long_frozen_features_stay_as_they_are():
    points, labels = np.random.default_rng(0).normal(size=(60, 8)).astype("f4"), np.arange(60) % 3
    plain = DUQ(least_frozen_scale=0, centroid_deviation=1)
    stretched = head(DUQ(), 8, 3).requires_grad_(False)
    raw = Rows(mean=(0,) * 8, deviation=(1,) * 8)
    stretched.before_training(StoredSplit(points, np.arange(60), labels, raw, torch.device("cpu")))
    assert stretched(torch.tensor(points)).features.equal(torch.tensor(points))
    assert head(plain, 8, 3).state_dict().keys() == {"weights", "centroids", "counts"}
