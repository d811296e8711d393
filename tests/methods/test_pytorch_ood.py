"""uqbench and pytorch-ood, on the same network and data. docs/methods.md lists the differences."""

import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn import functional

from uqbench import Batch, Query

pytestmark = pytest.mark.slow
AGREEMENT = 0.001


@pytest.fixture(scope="module")
def detectors():
    return pytest.importorskip("pytorch_ood.detector")


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


class Ours:
    def __init__(self, fitted):
        self.fitted, self.method, self.model = fitted, fitted.method, fitted.method.models[0]
        prepared = fitted.source.prepared
        self.subsets = prepared.splits | prepared.ood
        self.classifier = Function(lambda inputs: self.model(inputs).logits)
        self.encoder = Function(lambda inputs: self.model(inputs).features)
        inputs, self.labels = self.data("train")
        self.features = self.encoder(inputs).detach()

    def data(self, name):
        split = self.fitted.source.split(self.subsets[name])
        return split.take(torch.arange(len(split)))

    def gap(self, theirs, score=lambda prediction: prediction.uncertainty):
        """Our AUROC on the held-out digits, less that of their function of the inputs."""
        names, aurocs = ("test", "held-out"), []
        for inside, outside in (
            [score(self.fitted.predict(self.subsets[name])[0]) for name in names],
            [theirs(self.data(name)[0]).detach() for name in names],
        ):
            truth = [0] * len(inside) + [1] * len(outside)
            aurocs.append(roc_auc_score(truth, torch.cat([inside, outside])))
        print(f"{self.method.name}: {aurocs[0]:.4f} here, {aurocs[1]:.4f} in pytorch-ood")
        assert min(aurocs) > 0.7
        return aurocs[0] - aurocs[1]


def peer(detectors, name, ours):
    head, (deviation,) = ours.model.head, ours.fitted.source.deviation
    if name == "react":
        return detectors.ReAct(ours.encoder, head).fit_feature_maps(ours.features, ours.labels)
    if name == "knn":
        return detectors.KNN(ours.encoder, k=50).fit_features(ours.features, ours.labels)
    if name == "vim":
        vim = detectors.ViM(ours.encoder, 64, head.weight, head.bias)
        return vim.fit_features(ours.features, ours.labels)
    if name == "odin":
        return detectors.ODIN(ours.classifier, norm_std=[deviation])
    kinds = {"softmax": "Entropy", "max-probability": "MaxSoftmax", "energy": "EnergyBased"}
    return getattr(detectors, kinds[name])(ours.classifier)


@pytest.mark.parametrize(
    "name", ["softmax", "max-probability", "energy", "react", "knn", "vim", "odin"]
)
def test_the_same_options_give_the_same_auroc(detectors, on_digits, name):
    ours = Ours(on_digits(name, {"knn": {"neighbours": 50}, "vim": {"dimension": 64}}.get(name)))
    assert abs(ours.gap(peer(detectors, name, ours).predict)) < AGREEMENT


@pytest.mark.parametrize(
    ("name", "kind"), [("mahalanobis", "Mahalanobis"), ("relative-mahalanobis", "RMD")]
)
def test_the_mahalanobis_distances_agree_at_their_absolute_ridge(detectors, on_digits, name, kind):
    default = Ours(on_digits(name))
    features, labels = default.features.double(), default.labels
    scatter = (features - default.method.means[labels]).square().sum(dim=0).mean().item()
    ours = Ours(on_digits(name, {"ridge": 1e-6 / scatter}))
    theirs = getattr(detectors, kind)(Function(lambda inputs: ours.encoder(inputs).double()))
    torch.set_default_dtype(torch.float64)  # so that rounding stays below the ridge
    try:
        theirs.fit_features(features, labels)
    finally:
        torch.set_default_dtype(torch.float32)
    assert abs(ours.gap(theirs.predict)) < AGREEMENT
    assert default.gap(theirs.predict) > -0.01  # the default ridge makes no weaker rival


def test_the_temperature_fits_at_least_as_well_and_scores_the_same(detectors, on_digits):
    ours = Ours(on_digits("temperature", epochs=2))  # which leaves errors to calibrate on
    inputs, labels = ours.data("validation")
    logits = ours.classifier(inputs).detach()
    theirs = detectors.TemperatureScaling(ours.classifier).fit_logits(logits, labels)
    temperatures = ours.method.temperature, theirs.t.item()
    losses = [functional.cross_entropy(logits / t, labels).item() for t in temperatures]
    print(f"temperatures {temperatures}, losses {losses}")
    assert ours.method.temperature != 1 and losses[0] <= losses[1] + 1e-6
    theirs.t.data.fill_(ours.method.temperature)
    assert abs(ours.gap(theirs.predict)) < AGREEMENT


def test_mc_dropout_has_the_same_mean_probabilities(detectors, on_digits):
    ours = Ours(on_digits("mc-dropout"))
    sample = Function(lambda inputs: ours.model.sample(Query(lambda: inputs, None), 1)[0])

    def theirs(inputs):
        torch.manual_seed(0)  # for the same masks
        return detectors.MCD(sample, ours.method.samples, mode="mean").predict(inputs)

    assert abs(ours.gap(theirs, lambda prediction: -prediction.confidence)) < AGREEMENT


def test_ddu_scores_as_their_mixture_of_gaussians(detectors, on_digits):
    ours = Ours(on_digits("ddu"))
    theirs = detectors.GMM(ours.encoder, reg=ours.method.floor)
    assert abs(ours.gap(theirs.fit_features(ours.features, ours.labels).predict)) < AGREEMENT


def test_outlier_exposure_has_twice_their_loss(detectors, on_digits):
    from pytorch_ood.loss import OutlierExposureLoss

    ours = Ours(on_digits("outlier-exposure"))
    inputs, labels = ours.data("test")
    outliers = ours.data("auxiliary")[0][: len(inputs)]
    targets = torch.cat([labels, torch.full_like(labels, -1)])
    theirs = OutlierExposureLoss()(ours.classifier(torch.cat([inputs, outliers])), targets)
    torch.testing.assert_close(ours.model.loss(Batch(inputs, labels, 0, outliers)), 2 * theirs)
    assert abs(ours.gap(detectors.MaxSoftmax(ours.classifier).predict)) < AGREEMENT


def test_logit_norm_has_their_loss_and_score(detectors, on_digits):
    from pytorch_ood.loss import LogitNorm

    ours = Ours(on_digits("logit-norm"))
    inputs, labels = ours.data("test")
    theirs = LogitNorm(t=0.04)(ours.classifier(inputs), labels)
    torch.testing.assert_close(ours.model.loss(Batch(inputs, labels, 0)), theirs)
    assert abs(ours.gap(detectors.MaxSoftmax(ours.classifier).predict)) < AGREEMENT
