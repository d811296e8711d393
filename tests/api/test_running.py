"""`uqbench.run` on other people's networks, checkpoints and outputs."""

import inspect
import shlex

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from typer.testing import CliRunner

import uqbench
from uqbench import BadInput
from uqbench.api import launch
from uqbench.cli import app
from uqbench.jobs import job

NETS = """
    from torch import nn

    class Net(nn.Module):
        def __init__(self, classes):
            super().__init__()
            self.conv = nn.Conv2d(1, 4, 3)
            self.hidden = nn.Linear(144, 12)
            self.fc = nn.Linear(12, classes)

        def forward(self, x):
            x = self.conv(x).relu().view(len(x), -1)
            return self.fc(self.hidden(x).relu()).log_softmax(dim=1)

    def plain(width=3, num_classes=1000):
        head = nn.Linear(width, num_classes)
        return nn.Sequential(nn.Conv2d(1, width, 8), nn.Flatten(), nn.Tanh(), head)
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, write, digits):
    """Colour files of the digits, of which the networks take one channel."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("uqbench.report.figures.draw", lambda *given: [])
    write("nets.py", NETS)
    arrays = {}
    for split in ("train", "validation", "test"):
        images, arrays[f"{split}_labels"] = getattr(digits, split)
        arrays[f"{split}_images"] = pixels(images)
    np.savez("five", **arrays)
    np.savez("unseen", images=pixels(digits.unseen))


def pixels(images):
    return (images * 255).round().byte().permute(0, 2, 3, 1).repeat(1, 1, 1, 3).numpy()


def learn(network, inputs, labels, seed=0):
    torch.manual_seed(seed)
    for layer in network.modules():
        getattr(layer, "reset_parameters", lambda: None)()
    optimiser = torch.optim.Adam(network.parameters(), 0.03)
    for _ in range(60):
        optimiser.zero_grad()
        logits = network(inputs)
        logits = nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits
        nn.functional.cross_entropy(logits, labels).backward()
        optimiser.step()
    return network.eval()


def network(name, *arguments):
    defined = {}
    exec(inspect.cleandoc(NETS), defined)
    return defined[name](*arguments)


def run(**flags):
    given = {"train": "five.npz", "ood": "unseen.npz", "backbone": "nets.py:Net", "out": "run"}
    return uqbench.run(**given | {"mean": 0, "deviation": 1, "methods": "softmax"} | flags)


def assert_confident_as(result, model, images, seed=0):
    rows = result.samples.query("method == 'softmax' and seed == @seed and ~is_ood")
    logits = model((images * 255).round() / 255).detach()
    logits = nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits
    np.testing.assert_allclose(rows["confidence"], logits.softmax(dim=1).amax(dim=1), 1e-3)


@pytest.mark.slow
def test_a_network_from_a_file_trains_with_duq_and_ships_only_with_its_file(write, tmp_path):
    result = run(methods=["softmax", "duq", "ddu"], epochs=15)
    assert (result.results.query("metric == 'accuracy'")["value"] > 0.8).tolist() == [True] * 3
    assert (
        CliRunner().invoke(app, ["export", "run", "--method", "duq", "--out", "d"]).exit_code == 0
    )
    with pytest.raises(BadInput, match=r"Name the file nets\.py"):
        uqbench.load_detector("d")
    found = uqbench.load_detector("d", ["nets.py"]).predict("unseen.npz")["uncertainty"]
    expected = result.samples.query("method == 'duq' and is_ood")["uncertainty"]
    np.testing.assert_allclose(found, expected, 1e-4, 1e-5)
    edited = NETS.replace("relu()).log", "tanh()).log")
    with pytest.raises(BadInput, match="differs from the file"):
        uqbench.load_detector("d", [write("other/nets.py", edited)])
    other = run(backbone="other/nets.py:Net", epochs=15)
    assert not np.allclose(other.samples["uncertainty"], result.samples["uncertainty"][:250])
    write("nets.py", edited)
    with pytest.raises(BadInput, match="Restart Python"):
        run()


@pytest.mark.slow
def test_a_pattern_gives_a_seed_for_each_checkpoint_in_natural_order(digits, tmp_path):
    models = [learn(network("Net", 5), *digits.train, seed) for seed in range(3)]
    for folder, model in zip(("s1", "s2", "s10"), models, strict=True):
        (tmp_path / folder).mkdir()
        # As Lightning saves it, with the loss's class weights beside the network.
        state = {f"model.{key}": value for key, value in model.state_dict().items()}
        torch.save({"state_dict": state | {"loss.weight": torch.ones(5)}}, f"{folder}/best.ckpt")
    result = run(checkpoint="s*/best.ckpt")
    for seed, model in enumerate(models):
        assert_confident_as(result, model, digits.test[0], seed)
    (note,) = [each for each in result.record.benchmarks["five"].notes if "trained" in each]
    assert "s10/best.ckpt, leaving out 'loss.weight'" in note
    assert result.record.provenance[0].command.count("'s*/best.ckpt'") == 1

    one = run(checkpoint="s1/best.ckpt", seeds=3, out="one")
    assert "One checkpoint is one seed" in one.record.problems[0].reason
    run(checkpoint=[tmp_path / "s2/best.ckpt"], out="two")
    assert CliRunner().invoke(app, ["report", "one", "two", "--out", "both"]).exit_code == 0
    for seed in (0, 1):
        assert_confident_as(uqbench.load_run("both"), models[seed], digits.test[0], seed)
    for given, message in [
        (["s1/best.ckpt"] * 2, "same weights"),
        ("t*.pt", "No checkpoint match"),
    ]:
        with pytest.raises(BadInput, match=message):
            run(checkpoint=given)


def test_a_checkpoint_with_one_logit_has_two_classes(digits):
    sets = {split: getattr(digits, split) for split in ("train", "test")}
    for split, (images, labels) in sets.items():
        np.savez(split, images=pixels(images), labels=labels % 2)
    model = learn(network("plain", 3, 1), digits.train[0], digits.train[1] % 2)
    torch.save(model.state_dict(), "a.pt")
    result = run(train="train.npz", test="test.npz", backbone="nets.py:plain", checkpoint="a.pt")
    assert_confident_as(result, model, digits.test[0])
    with pytest.raises(BadInput, match="has 1 classes, but the data has 5"):
        run(backbone="nets.py:plain", checkpoint="a.pt", out="other")


def test_a_timm_plugins_grey_checkpoint_gets_grey_input(digits, write):
    plugin = """
        from timm.models import register_model
        from torch import nn

        @register_model
        def grey_layers(pretrained=False, in_chans=3, num_classes=0, **ignored):
            head = nn.Linear(9, num_classes) if num_classes else nn.Identity()
            return nn.Sequential(nn.Conv2d(in_chans, 9, 8), nn.Flatten(), nn.ReLU(), head)
    """
    layers = nn.Conv2d(1, 9, 8), nn.Flatten(), nn.ReLU(), nn.Linear(9, 5)
    model = learn(nn.Sequential(*layers), *digits.train)
    torch.save(model.state_dict(), "a.pt")
    flags = {"plugin": write("grey.py", plugin), "size": 8, "crop_fraction": 1}
    result = run(backbone="grey_layers", checkpoint="a.pt", **flags)
    assert_confident_as(result, model, digits.test[0])


@pytest.mark.parametrize("order", [sorted, lambda names: names[3:] + names[:3]])
def test_another_order_of_the_classes_is_named(tmp_path, order):
    names = [str(number) for number in range(1, 13)]
    images = torch.eye(64)[:12].view(12, 1, 8, 8)
    for name, image in zip(names, pixels(images), strict=True):
        for split, count in (("train", 1), ("val", 5), ("test", 1)):
            (tmp_path / "parts" / split / name).mkdir(parents=True)
            for number in range(count):
                Image.fromarray(image).save(f"parts/{split}/{name}/{number}.png")
    labels = torch.tensor([order(names).index(name) for name in names])
    torch.save(learn(network("plain", 8, 12), images, labels).state_dict(), "a.pt")
    (tmp_path / "wide.py").write_text("from .nets import plain\nnet = lambda n: plain(8, n)")
    flags = {"train": "parts", "backbone": "wide.py:net", "checkpoint": "a.pt"}
    flags["independent"] = True  # since every split holds the one picture of each class
    with pytest.raises(BadInput, match=r"and 1\.000 in another") as refusal:
        run(**flags)
    classes = shlex.split(str(refusal.value))[-1]
    assert classes == ",".join(order(names))
    assert run(classes=classes, **flags).results.query("metric == 'accuracy'")["value"].item() == 1


@pytest.mark.slow
def test_checkpoints_for_a_gpu_are_inspected_in_a_process_of_their_own(digits, monkeypatch, capfd):
    def apart(plan, placement):
        (planned,) = plan.benchmarks.values()
        job.inspect_apart(planned.method_jobs[0].scoring.context, "cpu")

    monkeypatch.setattr(launch, "inspect_classifiers", apart)
    images, labels = digits.train
    torch.save(learn(network("Net", 5), images, (labels + 1) % 5).state_dict(), "a.pt")
    with pytest.raises(BadInput, match="--classes 4,0,1,2,3"):
        run(checkpoint="a.pt")
    assert "accuracy: " in capfd.readouterr().err


def test_the_logits_of_an_npz_are_the_ones_that_are_scored(trained, digits):
    net = trained().eval()
    head = {f"head_{key}": value for key, value in net.fc.state_dict().items()}
    with torch.no_grad():
        for name, (x, y) in {
            "a": digits.train,
            "b": digits.test,
            "c": (digits.unseen, [0]),
        }.items():
            np.savez(name, features=net.features(x), logits=net(x), labels=y, **head)
    result = uqbench.run(train="a.npz", test="b.npz", ood="c.npz", out="run")
    sets = {"train": digits.train, "test": digits.test, "ood": {"c": digits.unseen}}
    expected = uqbench.compare(net, methods=list(result.samples["method"].unique()), **sets)
    np.testing.assert_allclose(
        result.samples["uncertainty"], expected.samples["uncertainty"], 1e-2, 1e-3
    )
    skipped = {each.method for each in result.record.problems}
    assert {"odin", "gram", "temperature"} <= skipped and not {"knn", "vim", "ash"} & skipped
    alone = uqbench.run(train="a.npz", ood="c.npz", out="run", methods="knn")
    assert any("rows were divided" in note for note in alone.record.benchmarks["a"].notes)
    with pytest.raises(BadInput, match="holds images"):
        uqbench.run(train="a.npz", ood="unseen.npz")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"backbone": "nets.py"}, r"nets\.py:resnet20"),
        ({"backbone": "nets.py:net"}, "Did you mean 'Net'"),
        ({"backbone": "other.py:Net"}, "no file"),
        ({"size": 12}, "cannot take inputs of the shape"),
        ({"seed": 3}, "Did you mean 'seeds'"),
        ({"seeds": 0}, "seeds: Input should be greater than or equal to 1"),
        ({"methods": [object()]}, r"uqbench\.compare takes objects"),
    ],
)
def test_bad_input_is_named(flags, message):
    with pytest.raises(BadInput, match=message):
        run(**flags)


def test_every_flag_of_the_command_is_a_keyword():
    from uqbench.cli.running import flags

    unset = dict.fromkeys(flags())
    assert uqbench.run(**unset | {"train": "five.npz", "dry_run": True}) is None
