"""`uqbench.fit`, and the detector that it gives."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import nn

import uqbench
from uqbench import BadInput, Outputs, PostHoc

FORMAT_2 = Path(__file__).parents[1] / "detector/format-2"


class Shifted(PostHoc):
    """It changes its own copy of the head."""

    needs = ("last_layer",)
    by: float = 1

    def fit(self, train):
        self.last_layer.bias += self.by
        self.centre = train.features.mean(dim=0)

    def uncertainty(self, outputs):
        return self.last_layer(outputs.features - self.centre)[:, 0]


@pytest.fixture
def fit(digits):
    return lambda method, model, **given: uqbench.fit(
        method, model, **{"train": digits.train, "validation": digits.validation} | given
    )


def test_it_keeps_the_share_and_scores_as_compare_does(fit, trained, digits):
    net = trained()
    detector = fit("knn", net, keep=0.9, options={"neighbours": 3}, classes=list("abcde"))
    assert detector.predict(digits.validation[0])["accepted"].sum() == 181
    sets = {"train": digits.train, "test": digits.test, "ood": {"unseen": digits.unseen}}
    run = uqbench.compare(net, methods=["knn"], options={"knn": {"neighbours": 3}}, **sets)
    expected = run.samples.query("is_ood")
    with torch.no_grad():
        net.fc.weight.zero_()  # the detector has its own copy
    table = detector.predict(digits.unseen)
    assert table["uncertainty"].tolist() == pytest.approx(expected["uncertainty"].tolist(), 1e-4)
    assert table["prediction"].tolist() == ["abcde"[at] for at in expected["prediction"]]
    assert detector.score(digits.unseen).uncertainty.tolist() == table["uncertainty"].tolist()


@pytest.mark.parametrize("method", ["vim", "odin", "temperature", Shifted(by=7)])
def test_a_saved_detector_opens_around_the_same_model_only(fit, trained, digits, tmp_path, method):
    detector, plugins = fit(method, trained()), [] if isinstance(method, str) else [Shifted]
    detector.save(tmp_path)
    loaded = uqbench.load_detector(tmp_path, plugins, model=trained())
    pd.testing.assert_frame_equal(loaded.predict(digits.unseen), detector.predict(digits.unseen))
    for model, message in [(None, "model=model"), (trained(1), "not those that")]:
        with pytest.raises(BadInput, match=message):
            uqbench.load_detector(tmp_path, plugins, model=model)
    if plugins:
        with pytest.raises(BadInput, match="defines the method 'Shifted'"):
            uqbench.load_detector(tmp_path, model=trained())


def test_a_detector_on_outputs_needs_no_model(fit, trained, digits, tmp_path):
    net = trained().eval()

    def outputs(inputs, labels=None):
        return Outputs(net.features(inputs), net(inputs), labels)

    sets = {"train": outputs(*digits.train), "validation": outputs(*digits.validation)}
    fit("vim", None, head=net.fc, **sets).save(tmp_path)
    found = uqbench.load_detector(tmp_path).predict(outputs(digits.unseen))
    pd.testing.assert_frame_equal(found, fit("vim", net).predict(digits.unseen), atol=1e-3)


def test_logits_that_happen_to_look_like_probabilities_stay_logits(fit):
    validation = Outputs(None, torch.tensor([[2.0, -1], [0, 3]]), [0, 1])
    detector, alone = (
        fit("energy", None, train=None, validation=validation),
        torch.tensor([[0.4, 0.6]]),
    )
    assert detector.score(Outputs(None, alone)).uncertainty == pytest.approx(-alone.logsumexp(1))


def test_one_bad_input_costs_the_others_nothing(fit, trained, digits):
    detector, batch = fit("energy", trained()), digits.test[0][:3].clone()
    batch[1] = torch.nan
    assert [bool(error) for error in detector.predict(batch)["error"]] == [False, True, False]
    with pytest.raises(BadInput, match="takes a batch"):
        detector.predict(batch[0])


@pytest.mark.parametrize(
    ("method", "given", "message"),
    [
        ("duq", {}, "nothing is trained"),
        ("knn", {"train": None}, "`train`"),
        ("knn", {"keep": 95}, "0.95"),
    ],
)
def test_what_cannot_be_fitted_is_refused(fit, trained, method, given, message):
    with pytest.raises(BadInput, match=message):
        fit(method, trained(), **given)


def test_a_stored_detector_of_format_2_keeps_its_scores():
    from safetensors.torch import load_file

    model = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2))
    model.load_state_dict(load_file(FORMAT_2 / "model.safetensors"))
    expected = pd.read_csv(FORMAT_2 / "expected.csv", dtype={"prediction": str})
    found = uqbench.load_detector(FORMAT_2, model=model).predict(torch.eye(3) * 3)
    pd.testing.assert_frame_equal(found[expected.columns], expected, rtol=1e-4, atol=1e-5)
