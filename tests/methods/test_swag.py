import copy

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.distributions import Categorical
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.optim.swa_utils import AveragedModel
from uqbench.methods.swag import Trajectory, draw

from uqbench import Batch
from uqbench.networks.architecture import Architecture


def test_samples_have_the_papers_mean_and_covariance():
    torch.manual_seed(0)
    iterates = torch.randn(6, 3) @ torch.randn(3, 3) + 5
    drawn = torch.stack([draw(iterates) for _ in range(8000)]).numpy()
    expected = (np.diag(iterates.numpy().var(axis=0)) + np.cov(iterates.T)) / 2
    assert drawn.mean(axis=0) == pytest.approx(iterates.mean(dim=0).numpy(), abs=0.07)
    assert np.cov(drawn.T) == pytest.approx(expected, abs=0.05 * expected.max())


@pytest.mark.parametrize(("steps", "kept"), [(12, [2, 5, 8, 11]), (2, [0, 1])])
def test_evenly_spaced_iterates_average_as_pytorchs_swa(steps, kept):
    torch.manual_seed(0)
    network = Trajectory(Architecture(name="mlp", shape=(2,), classes=2).backbone(), 2, 4)
    average = AveragedModel(network)
    with torch.no_grad():
        for step in range(steps):
            for each in network.parameters():
                each.normal_()
            network.after_step(Batch(None, None, step, steps=steps))
            if step in kept:
                average.update_parameters(network)
    expected = parameters_to_vector(average.parameters())
    torch.testing.assert_close(network.trajectory[network.reached].mean(dim=0), expected)


@pytest.mark.slow
def test_it_scores_as_an_ensemble_of_its_samples_with_batch_norm_measured_again(on_digits):
    fitted = on_digits("swag", {"samples": 4})
    prepared, network = fitted.source.prepared, fitted.method.models[0]
    subsets = prepared.splits["test"], prepared.ood["held-out"]
    train, *sets = (
        fitted.source.split(x).take(torch.arange(len(x)))[0]
        for x in (prepared.splits["train"], *subsets)
    )
    probabilities = []
    for state in fitted.method.networks_drawn:
        member = copy.deepcopy(network)
        weights = [state[name].flatten() for name, _ in member.named_parameters()]
        vector_to_parameters(torch.cat(weights), member.parameters())
        norms = [each for each in member.modules() if isinstance(each, torch.nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = 1.0
        with torch.no_grad():
            member.train()(train)
            probabilities.append(member.eval()(torch.cat(sets)).logits.double().softmax(dim=1))
    truth = [0] * len(sets[0]) + [1] * len(sets[1])
    theirs = roc_auc_score(truth, Categorical(torch.stack(probabilities).mean(dim=0)).entropy())
    ours = roc_auc_score(truth, torch.cat([fitted.predict(x)[0].uncertainty for x in subsets]))
    print(f"\nswag: {ours:.5f} here, {theirs:.5f} there")
    assert norms and ours > 0.7 and ours == pytest.approx(theirs, abs=0.001)
