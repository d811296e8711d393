import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.distributions import Categorical, Dirichlet, kl_divergence
from torch.nn import functional

from uqbench import Batch


def dirichlet(model, inputs):
    return Dirichlet(1 + functional.softplus(model.head(model.backbone(inputs))).double())


def inputs_of(fitted, subset):
    return fitted.source.split(subset).take(torch.arange(len(subset)))


@pytest.mark.parametrize("loss", ["cross-entropy", "squared"])
def test_the_loss_is_an_expectation_under_the_dirichlet_plus_a_rising_divergence(on_digits, loss):
    fitted = on_digits("evidential", {"loss": loss}, backbone="mlp", epochs=2)
    model, (inputs, labels) = (
        fitted.method.models[0],
        inputs_of(fitted, fitted.source.prepared.splits["test"]),
    )
    torch.manual_seed(0)
    with torch.no_grad():
        own = dirichlet(model, inputs)
        drawn, truth = own.sample((500,)), functional.one_hot(labels)
        risk = (drawn - truth).square() if loss == "squared" else -truth * drawn.log()
        misleading = Dirichlet(truth + (1 - truth) * own.concentration)
        divergence = kl_divergence(misleading, Dirichlet(torch.ones_like(own.concentration)))
        found = model.loss(Batch(inputs, labels, 4, steps=10))
    expected = risk.sum(dim=2).mean() + 0.5 * divergence.mean()
    assert found.item() == pytest.approx(expected.item(), rel=0.01)


def test_its_scores_are_those_of_pytorchs_dirichlet(on_digits):
    fitted = on_digits("evidential", backbone="mlp")
    subsets = fitted.source.prepared.splits["test"], fitted.source.prepared.ood["held-out"]
    found = [fitted.predict(subset)[0] for subset in subsets]
    torch.manual_seed(0)
    with torch.no_grad():
        own = dirichlet(
            fitted.method.models[0], torch.cat([inputs_of(fitted, x)[0] for x in subsets])
        )
    truth = [0] * len(subsets[0]) + [1] * len(subsets[1])
    ours = roc_auc_score(truth, torch.cat([each.uncertainty for each in found]))
    assert ours == pytest.approx(roc_auc_score(truth, -own.concentration.sum(dim=1)), abs=0.001)
    assert ours > 0.7
    aleatoric, epistemic = (
        torch.cat([vars(x)[part] for x in found]) for part in ("aleatoric", "epistemic")
    )
    sampled = Categorical(own.sample((1000,))).entropy().mean(dim=0)
    torch.testing.assert_close(aleatoric, sampled, atol=0.05, rtol=0)
    torch.testing.assert_close(
        aleatoric + epistemic, Categorical(own.mean).entropy(), atol=1e-5, rtol=0
    )
