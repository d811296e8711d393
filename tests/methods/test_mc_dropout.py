import itertools

import pytest
import torch
from scipy.stats import entropy
from uqbench.methods.mc_dropout import MCDropout

from uqbench import Query
from uqbench.networks.built_in import BUILT_IN
from uqbench.training.inference import predict_inputs


@pytest.mark.parametrize("score", ["entropy", "mutual-information"])
def test_many_samples_approach_the_mean_over_all_masks(on_features, clusters, score):
    features, labels, queries = clusters
    method = on_features("mc-dropout", features, labels, rate=0.5, samples=4000, score=score)
    masks = torch.tensor(list(itertools.product([0.0, 2.0], repeat=6)))
    each = method.models[0].head(masks[:, None] * queries).softmax(dim=2).detach()
    expected = entropy(each.mean(dim=0), axis=1)
    if score == "mutual-information":
        expected -= entropy(each, axis=2).mean(axis=0)
    answer = predict_inputs(method, queries)
    assert answer.uncertainty.numpy() == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("backbone", ["mlp", "small-cnn"])
def test_hidden_masks_are_shared_in_sampling_but_not_in_training(backbone):
    torch.manual_seed(0)
    model = MCDropout(rate=0, hidden_rate=0.5).build(BUILT_IN[backbone]((1, 8, 8)), 3)
    twins = torch.randn(1, 1, 8, 8).repeat(2, 1, 1, 1)
    assert not torch.allclose(*model(twins).logits)
    samples = model.eval().sample(Query(lambda: twins, None), 2)
    assert torch.allclose(samples[:, 0], samples[:, 1], atol=1e-6)
    assert not torch.allclose(samples[0], samples[1])
    assert model(twins).logits.equal(model(twins).logits)
