"""What uqbench runs is the user's model. Each score is held against the model's own logits."""

import copy
import functools
import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional

import uqbench
from uqbench import BadInput


@pytest.fixture
def sets(digits):
    return {"train": digits.train, "test": digits.test, "ood": {"unseen": digits.unseen}}


@pytest.fixture
def inputs(digits):
    return torch.cat([digits.test[0], digits.unseen])


def scores(run, method, seed=0):
    return run.samples.query("method == @method and seed == @seed")["uncertainty"].to_numpy()


def skipped(run):
    assert not [each.reason for each in run.record.problems if each.kind == "failed"]
    return {each.method: each.reason for each in run.record.problems if each.kind == "skipped"}


@torch.no_grad()
def energy(model, inputs):
    return -model.eval()(inputs).float().logsumexp(dim=1)


class Tap:
    def keep(self, layer, given, made):
        self.kept = made


NOTEBOOK = None


def keep_in_the_notebook(layer, given, made):
    NOTEBOOK.kept = made


class Tapped(nn.Module):
    """Its head reads what a hook has kept."""

    def __init__(self, net, how):
        super().__init__()
        self.net, self.how, self.tap = net, how, Tap()
        self.store = store = {}
        hooks = {
            "closure": lambda layer, given, made: setattr(self, "kept", made),
            "dictionary": lambda layer, given, made: store.update(kept=made),
            "default": lambda layer, given, made, model=self: setattr(model, "kept", made),
            "object": self.tap.keep,
            "global": keep_in_the_notebook,
            "unreachable": lambda layer, given, made: setattr(hidden[0], "kept", made),
        }
        hidden = [self]
        net.hidden.register_forward_hook(hooks[how])

    def forward(self, inputs):
        self.net.features(inputs)
        holder = {"dictionary": self.store, "object": vars(self.tap)}.get(self.how, vars(self))
        return self.net.fc(holder["kept"])


@pytest.mark.parametrize("how", ["closure", "dictionary", "default", "object", "global"])
def test_a_hook_hands_its_features_to_the_copy(trained, sets, inputs, how, monkeypatch):
    model = Tapped(trained(), how)
    monkeypatch.setitem(globals(), "NOTEBOOK", model)
    model(torch.ones(4, 1, 8, 8))  # which leaves a stale tensor, and moves BatchNorm's statistics
    weights, kept = copy.deepcopy(model.state_dict()), vars(model).get("kept")
    run = uqbench.compare(model, methods=["energy", "react"], **sets)
    assert model.training and vars(model).get("kept") is kept and not skipped(run)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    np.testing.assert_allclose(scores(run, "energy"), energy(model, inputs), 1e-4)


def test_a_detector_around_such_a_model_opens_with_its_scores(trained, digits, tmp_path):
    model = Tapped(trained(), "closure")
    uqbench.fit("energy", model, validation=digits.validation).save(tmp_path)
    found = uqbench.load_detector(tmp_path, model=model).score(digits.unseen).uncertainty
    np.testing.assert_allclose(found, energy(trained(), digits.unseen), 1e-4)


@pytest.mark.parametrize("stale", [False, True])
def test_a_copy_that_differs_from_the_model_stops_the_run(trained, sets, stale):
    model = Tapped(trained(), "unreachable").eval()
    if stale:
        model(torch.ones(4, 1, 8, 8))
    with pytest.raises(BadInput, match=r"copy of Tapped, which (fails|gives other logits)"):
        uqbench.compare([trained(1), model], methods=["energy"], **sets)


def test_a_detector_refuses_the_same_weights_in_other_code(trained, digits, tmp_path):
    uqbench.fit("energy", trained(), validation=digits.validation).save(tmp_path)
    other = trained()
    other.hidden[1] = nn.Tanh()
    with pytest.raises(BadInput, match="gives other logits"):
        uqbench.load_detector(tmp_path, model=other)


class Adapted(nn.Module):
    """As PEFT wraps a layer."""

    def __init__(self, base):
        super().__init__()
        torch.manual_seed(0)
        self.base_layer = base
        self.lora_A, self.lora_B = nn.Linear(16, 2, bias=False), nn.Linear(2, 5, bias=False)

    def forward(self, features):
        return self.base_layer(features) + self.lora_B(self.lora_A(features))

    def merged(self):
        return self.base_layer.weight + self.lora_B.weight @ self.lora_A.weight


class Merging(nn.Linear):
    """As loralib's layer, which adds the adapter to its weight on `eval()`."""

    def __init__(self, adapted):
        super().__init__(16, 5)
        self.load_state_dict(adapted.base_layer.state_dict())
        self.change = nn.Parameter(adapted.merged().detach() - self.weight.detach())

    def train(self, mode=True):
        if mode != self.training:
            self.weight.data += self.change.data * (-1 if mode else 1)
        return super().train(mode)

    def forward(self, features):
        return super().forward(features) + self.training * features @ self.change.T


def hooked(adapted):
    adapted.base_layer.register_forward_hook(
        lambda layer, given, made: made + adapted.lora_B(adapted.lora_A(given[0]))
    )
    return adapted.base_layer


@pytest.mark.parametrize("wrap", [lambda adapted: adapted, Merging, hooked])
def test_a_head_with_an_adapter_has_its_effective_weights(trained, sets, wrap):
    model, merged = trained(), trained()
    merged.fc.weight.data = (adapted := Adapted(model.fc)).merged().detach()
    model.fc, methods = wrap(adapted), ["react", "knn"]
    weights = copy.deepcopy(model.state_dict())
    run, expected = (uqbench.compare(each, methods=methods, **sets) for each in (model, merged))
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert not skipped(run)
    for method in methods:
        np.testing.assert_allclose(scores(run, method), scores(expected, method), 1e-3, 1e-4)


def test_an_adapter_that_is_not_linear_keeps_the_features_and_loses_the_head(trained, sets):
    model = trained()
    model.fc = Adapted(model.fc)
    model.fc.forward = lambda x: model.fc.base_layer(x) + model.fc.lora_B(model.fc.lora_A(x)).tanh()
    run = uqbench.compare(model, methods=["react", "knn"], **sets)
    plain = uqbench.compare(trained(), methods=["knn"], **sets)
    assert "linear last layer" in skipped(run)["react"]
    np.testing.assert_allclose(scores(run, "knn"), scores(plain, "knn"), 1e-4)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(inputs)


class AlwaysOn(nn.Dropout):
    def train(self, mode=True):
        return self


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.BatchNorm1d(16, track_running_stats=False), "BatchNorm in 'hidden.2' uses no running"),
        (Apply(lambda x: x - x.mean(dim=0)), "others in its batch"),
        (nn.GRU(16, 16), "batch_first"),
        (Apply(lambda x: functional.dropout(x, 0.1)), r"Dropout.*training=self\.training"),
        (AlwaysOn(), "leaves 'hidden.2' in training mode"),
    ],
)
def test_logits_that_depend_on_more_than_the_input_stop_every_call(
    trained, sets, digits, layer, message
):
    model = trained()
    first = [Apply(lambda both: both[0])] * isinstance(layer, nn.GRU)
    model.hidden = nn.Sequential(*model.hidden[:2], layer, *first)
    with pytest.raises(BadInput, match=message):
        uqbench.compare([trained(1), model], methods=["energy"], **sets)
    with pytest.raises(BadInput, match=message):
        uqbench.fit("energy", model, validation=digits.validation)


def in_autocast(model):
    """As Accelerate leaves a model that it has prepared."""
    inner = torch.autocast("cpu", torch.bfloat16)(model.forward)
    model.forward = functools.wraps(inner)(lambda *given: inner(*given).float())
    return model


@pytest.mark.parametrize("halve", [lambda model: model.bfloat16(), in_autocast])
def test_a_model_in_half_precision_is_scored(trained, sets, digits, inputs, halve, tmp_path):
    model, methods = halve(trained()), ["energy", "react", "odin", "layer-mahalanobis"]
    run, full = (uqbench.compare(each, methods=methods, **sets) for each in (model, trained()))
    assert not skipped(run)
    for method in methods:
        assert np.corrcoef(scores(run, method), scores(full, method))[0, 1] > 0.99
    uqbench.fit("energy", model, validation=digits.validation).save(tmp_path)
    found = uqbench.load_detector(tmp_path, model=model).score(inputs).uncertainty
    np.testing.assert_allclose(found, energy(trained(), inputs), atol=0.3)


def test_a_detector_that_was_stored_with_rounded_steps_keeps_them(trained, digits, tmp_path):
    model, inputs = trained().bfloat16(), digits.unseen + 0.001
    uqbench.fit("odin", model, validation=digits.validation).save(tmp_path)

    def depends_on_rounding():
        score = uqbench.load_detector(tmp_path, model=model).score
        return not score(inputs).uncertainty.equal(score(inputs.bfloat16()).uncertainty)

    assert depends_on_rounding()
    stored = json.loads((file := tmp_path / "detector.json").read_text())
    del stored["classifier"]["fine_steps"]
    file.write_text(json.dumps(stored))
    assert not depends_on_rounding()


def test_a_callers_autocast_changes_no_score(trained, sets):
    plain = uqbench.compare(model := trained(), methods=["knn"], **sets)
    with torch.autocast("cpu", torch.bfloat16):
        run = uqbench.compare(model, methods=["knn"], **sets)
    assert (scores(run, "knn") == scores(plain, "knn")).all()


@pytest.mark.parametrize("where", ["logits", "features", "scaled"])
def test_a_batch_of_one_survives_squeeze(trained, sets, digits, where):
    model, methods = trained(), ["energy", "odin", "layer-mahalanobis"]
    if where == "features":
        model.hidden.append(Apply(torch.squeeze))
    ending = Apply(torch.squeeze if where != "scaled" else lambda x: (2 * x).squeeze() / 2)
    model = nn.Sequential(model, ending)
    one = sets | {"ood": {"one": digits.unseen[:1]}}
    run, plain = (uqbench.compare(x, methods=methods, **one) for x in (model, trained()))
    assert not skipped(run)
    for method in methods:
        assert np.corrcoef(scores(run, method), scores(plain, method))[0, 1] > 0.99
    found = uqbench.fit("energy", model, validation=digits.validation).score(digits.unseen[:1])
    np.testing.assert_allclose(found.uncertainty, energy(trained(), digits.unseen[:1]), 1e-4)


@pytest.mark.parametrize("join", [torch.stack, lambda each: torch.stack(each, dim=1), list])
@pytest.mark.parametrize("members", [2, 4])
def test_an_ensemble_in_one_module_is_asked_for_as_a_list(trained, sets, join, members):
    class Ensemble(nn.ModuleList):
        def forward(self, inputs):
            return join([member(inputs) for member in self])

    with pytest.raises(BadInput, match="pass its members as a list"):
        uqbench.compare(Ensemble(trained(at % 2) for at in range(members)), **sets)


def test_probabilities_without_a_head_serve_no_method_that_needs_raw_logits(trained, sets):
    model = nn.Sequential(trained(), Apply(lambda logits: (logits / 2).log_softmax(dim=1)))
    run = uqbench.compare(model, methods=["energy", "softmax"], **sets)
    assert [*skipped(run)] == ["energy"] and "before the softmax" in skipped(run)["energy"]


NETS = """
import torch
from torch import nn
from torch.nn import functional

class Net(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.body, self.fc = nn.Linear(6, 8), nn.Linear(8, classes)
        self.down, self.up = nn.Linear(8, 2, bias=False), nn.Linear(2, classes, bias=False)
        {setup}

    def forward(self, inputs):
        features = self.body(inputs).relu()
        return {ending}
"""


@pytest.fixture
def from_a_checkpoint(tmp_path, write):
    def run(setup="pass", ending="self.fc(features)"):
        file = write("nets.py", text := NETS.format(setup=setup, ending=ending))
        exec(text, scope := {})
        torch.manual_seed(0)
        model, rows = scope["Net"](3).eval(), torch.randn(341, 6)
        model.fc.weight.data *= 10
        save_file(model.state_dict(), tmp_path / "model.safetensors")
        with torch.no_grad():
            labels = model(rows).argmax(dim=1).numpy()
        labels[:3] = range(3)
        splits = {"train": slice(200), "test": slice(200, 340)}
        arrays = {f"{x}_features": rows[at].numpy() for x, at in splits.items()}
        np.savez(
            tmp_path / "a.npz", **arrays, **{f"{x}_labels": labels[y] for x, y in splits.items()}
        )
        np.savez(tmp_path / "b.npz", features=rows[340:].numpy())
        found = uqbench.run(
            train=tmp_path / "a.npz",
            ood=[tmp_path / "b.npz"],
            backbone=f"{file}:Net",
            checkpoint=tmp_path,
            methods=["energy"],
            mean=[0] * 6,
            deviation=[1] * 6,
            out=tmp_path / "out",
        )
        return scores(found, "energy"), energy(model, rows[200:])

    return run


@pytest.mark.parametrize(
    ("setup", "ending", "tolerance"),
    [
        (
            "self.fc.register_forward_hook(lambda _, x, y: y + self.up(self.down(x[0])))",
            "self.fc(features).squeeze()",
            1e-4,
        ),
        ("pass", "torch.autocast('cpu', torch.bfloat16)(self.fc)(features).float()", 0.1),
    ],
)
def test_a_checkpoint_gives_its_networks_logits(
    from_a_checkpoint, setup, ending, tolerance, monkeypatch
):
    monkeypatch.setattr("uqbench.report.figures.draw", lambda *given: [])
    np.testing.assert_allclose(*from_a_checkpoint(setup, ending), atol=tolerance)


@pytest.mark.parametrize(
    ("setup", "ending", "message"),
    [
        (
            "self.norm = nn.BatchNorm1d(8, track_running_stats=False)",
            "self.fc(self.norm(features))",
            "BatchNorm in 'norm'",
        ),
        ("pass", "self.fc(functional.dropout(features))", "Dropout"),
        ("self.mixing = torch.randn(8, 8)", "self.fc(features @ self.mixing)", "in no checkpoint"),
    ],
)
def test_a_checkpoint_whose_logits_cannot_be_had_stops(from_a_checkpoint, setup, ending, message):
    with pytest.raises(BadInput, match=message):
        from_a_checkpoint(setup, ending)
