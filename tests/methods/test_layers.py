"""Methods that read the layers inside a network."""

import weakref

import numpy as np
import pytest
import torch
from torch import nn

import uqbench
from uqbench import BadInput, Layered
from uqbench.interface.layers import choose_layers, survey
from uqbench.networks.architecture import Architecture
from uqbench.networks.published import CLASSIFIERS
from uqbench.plugins.registry import load_registry


class Loudness(Layered):
    """How far the channels' peaks are from the training data's."""

    def reduce(self, maps):
        return maps.amax(dim=2)

    def fit(self, train):
        self.usual = {name: peaks.mean(dim=0) for name, peaks in train.layers.items()}

    def uncertainty(self, outputs):
        return sum((x - self.usual[name]).norm(dim=1) for name, x in outputs.layers.items())


@pytest.fixture(scope="module")
def given():
    torch.manual_seed(0)
    net = CLASSIFIERS["resnet20"](3, 2).eval().requires_grad_(False)
    train, test, noise = torch.randn(340, 3, 8, 8).split([300, 20, 20])
    labelled = [(x, net(x).argmax(dim=1)) for x in (train, test)]
    labelled[0][1][:2] = torch.arange(2)
    return net, {"train": labelled[0], "test": labelled[1], "ood": {"loud": 3 * noise}}


def test_a_plugin_gets_the_named_layers_as_it_reduced_them(given):
    net, sets = given
    run = uqbench.compare(net, methods=[Loudness(layers=["layer[12]"])], **sets)
    inputs, expected = torch.cat([sets["test"][0], sets["ood"]["loud"]]), 0
    for part in (net[:4], net[:5]):
        usual = part(sets["train"][0]).amax(dim=(2, 3)).mean(dim=0)
        expected += (part(inputs).amax(dim=(2, 3)) - usual).norm(dim=1)
    np.testing.assert_allclose(run.samples["uncertainty"], expected, rtol=1e-4)


def test_no_feature_map_outlives_its_batch(given, monkeypatch):
    monkeypatch.setattr("uqbench.interface.split.inference_batch_size", lambda *given: 50)
    seen, alive = [], []

    def reduce(self, maps):
        alive.append(sum(each() is not None for each in seen))
        seen.append(weakref.ref(maps.untyped_storage()))
        return maps[:, :, 0]  # a view, which would keep the whole map

    monkeypatch.setattr(Loudness, "reduce", reduce)
    uqbench.compare(given[0], methods=[Loudness(layers="layer1")], **given[1])
    assert len(seen) > 6 and max(alive) <= 1


@pytest.mark.parametrize(
    ("name", "size", "layers", "channels_last"),
    [
        ("resnet20", 32, ["relu", "layer1", "layer2", "layer3"], False),
        ("densenet100", 32, ["conv1", "block1", "trans1", "block2", "trans2", "relu"], False),
        ("test_vit", 32, None, True),
        ("test_efficientnet", 32, None, False),
        ("small-cnn", 28, None, False),
    ],
)
def test_the_default_is_a_few_blocks_from_first_to_last(name, size, layers, channels_last):
    backbone = Architecture(name=name, shape=(3, size, size), classes=4).backbone()
    model = load_registry().method("softmax")().build(backbone, 4).eval()
    with torch.no_grad():
        found = choose_layers(survey(model, torch.randn(2, 3, size, size)), [])
    assert 3 <= len(found) <= 6 and [*found] == (layers or [*found])
    assert [*found.values()][1] == channels_last


def gram_on(name, **options):
    torch.manual_seed(0)
    method = load_registry().method("gram")(**options)
    backbone = Architecture(name=name, shape=(3, 16, 16), classes=4).backbone()
    method.models = [method.build(backbone, 4).eval().requires_grad_(False)]
    return method, method.read(inputs := torch.randn(2, 3, 16, 16)).layers, inputs


@pytest.mark.parametrize(("name", "count"), [("resnet20", 19 + 19), ("small-resnet", 9 + 7)])
def test_gram_reads_every_convolution_and_every_call_of_a_relu(name, count):
    method, layers, _ = gram_on(name)
    assert len(layers) == count and method.departures() == []


def test_a_relus_second_call_gives_its_own_output():
    method, layers, inputs = gram_on("small-resnet")
    block = method.network.backbone.layers[:5](inputs)
    torch.testing.assert_close(layers["4.relu#2"], method.reduce(block.flatten(2)))
    assert not torch.allclose(layers["4.relu"], layers["4.relu#2"])


@pytest.mark.parametrize(
    ("options", "ranges"),
    [({"every_layer": False}, 2**26), ({}, 1000), ({"layers": "layer?"}, 2**26)],
)
def test_gram_on_fewer_layers_says_so(options, ranges, monkeypatch):
    monkeypatch.setattr("uqbench.methods.gram.MOST_RANGES", ranges)
    method, layers, _ = gram_on("resnet20", **options)
    assert [*layers][-3:] == ["layer1", "layer2", "layer3"]
    assert "only some layers" in " ".join(method.departures())


def test_a_layer_that_is_missing_or_runs_twice_is_named(given):
    relu = nn.ReLU()
    net = nn.Sequential(
        nn.Flatten(), nn.Linear(192, 4), relu, nn.Linear(4, 4), relu, nn.Linear(4, 2)
    )
    net[-1].bias.data -= net(inputs := given[1]["train"][0]).mean(dim=0).detach()
    train, validation = ((x, net(x).argmax(dim=1)) for x in inputs.chunk(2))
    for layer, message in (("layer9", "No layer named 'layer9'"), ("2", "'2' runs 2 times")):
        with pytest.raises(BadInput, match=message):
            uqbench.fit(Loudness(layers=layer), net, train=train, validation=validation)


def test_arrays_have_no_layers_and_the_run_says_so():
    logits, labels = 3 * torch.eye(3).repeat(3, 1), torch.arange(9) % 3
    train, test = (uqbench.Outputs(torch.randn(9, 3), logits, labels) for _ in range(2))
    other = uqbench.Outputs(torch.randn(9, 3), torch.randn(9, 3))
    run = uqbench.compare(train=train, test=test, ood={"x": other}, methods=["energy", "gram"])
    (problem,) = (each for each in run.record.problems if each.kind == "skipped")
    assert problem.method == "gram" and "runs the network" in problem.reason


@pytest.mark.parametrize("name", ["gram", "layer-mahalanobis"])
def test_a_saved_detector_scores_as_it_did(given, name, tmp_path):
    net, sets = given
    detector = uqbench.fit(name, net, train=sets["train"], validation=sets["test"], keep=0.9)
    detector.save(tmp_path / "saved")
    again = uqbench.load_detector(tmp_path / "saved", model=net)
    inputs = torch.cat([sets["test"][0], sets["ood"]["loud"]])
    scores = detector.score(inputs).uncertainty
    torch.testing.assert_close(again.score(inputs).uncertainty, scores)
    assert scores[20:].min() > scores[:20].median()


def test_validation_ood_weights_the_layers_that_tell_it_apart():
    from uqbench.methods.layer_mahalanobis import regression_weights

    torch.manual_seed(0)
    inside, outside = torch.randn(2, 2000, 2).double() * torch.tensor([100, 1])
    weights = regression_weights(inside, outside + torch.tensor([0, 2]))
    assert weights[1] == pytest.approx(2, rel=0.1) and abs(100 * weights[0]) < 0.15
