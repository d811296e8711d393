"""One network and its data give one result, as a checkpoint, as a module or as its outputs."""

import inspect
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import uqbench
from uqbench import BadInput, Outputs

METHODS = ["softmax", "knn", "react", "temperature"]
STORED = Path(__file__).parents[1] / "detector/format-2-methods"
WAYS = ["checkpoint", "module", "npz", "outputs"]


def network(classes):
    from torch import nn

    return nn.Sequential(nn.Linear(64, 24), nn.ReLU(), nn.Linear(24, classes))


@pytest.fixture(scope="module")
def parts(digits):
    sets = {x: getattr(digits, x) for x in ("train", "validation", "test")}
    sets = {name: (inputs.flatten(1), labels) for name, (inputs, labels) in sets.items()}
    torch.manual_seed(0)
    optimiser = torch.optim.Adam((model := network(5)).parameters(), 0.02)
    for _ in range(60):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(sets["train"][0]), sets["train"][1]).backward()
        optimiser.step()
    sets["unseen"] = digits.unseen.flatten(1), torch.zeros(len(digits.unseen), dtype=torch.long)
    sets["dim"] = sets["test"][0] / 2, sets["test"][1]
    return model.requires_grad_(False), sets


@pytest.fixture
def through(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("uqbench.report.figures.draw", lambda view: [])

    def run(way, model, sets):
        head = {"head_weight": model[2].weight, "head_bias": model[2].bias}
        outputs = {x: Outputs(model[:2](a), model(a), b) for x, (a, b) in sets.items()}
        if way in ("module", "outputs"):
            given = dict(sets if way == "module" else outputs)
            given |= {"ood": {"unseen": given.pop("unseen")}, "shift": {"dim": given.pop("dim")}}
            own = {"model": model} if way == "module" else {"head": model[2]}
            return uqbench.compare(**own, **given, methods=METHODS, name="train")
        for name, (inputs, labels) in sets.items():
            own = {"features": outputs[name].features, "logits": outputs[name].logits, **head}
            arrays = own if way == "npz" else {"features": inputs}
            np.savez(f"{name}.npz", **arrays, labels=labels, class_names=[*"01234"])
        flags = {x: f"{x}.npz" for x in ("train", "validation", "test")}
        if way == "checkpoint":
            (tmp_path / "net.py").write_text(inspect.getsource(network))
            torch.save(model.state_dict(), "net.pt")
            flags |= {"backbone": "net.py:network", "checkpoint": "net.pt"}
            flags |= {"mean": 0, "deviation": 1}
        return uqbench.run(**flags, ood="unseen.npz", shift="dim.npz", methods=METHODS, out=way)

    return run


def test_the_tables_and_the_warnings_are_the_same(through, parts):
    model, sets = parts
    inputs, labels = sets["train"]
    # It lacks a class, and holds some of the test set.
    kept = [
        torch.cat([x[labels != 4], y[sets["test"][1] == 0]])
        for x, y in zip((inputs, labels), sets["test"], strict=True)
    ]
    first, *others = (through(way, model, sets | {"train": kept}) for way in WAYS)
    warnings = [each.reason for each in first.record.problems]
    assert "nothing of 4" in warnings[0] and "identical" in warnings[1]
    for other in others:
        assert [each.reason for each in other.record.problems] == warnings
        for kind in ("detection", "classification", "mistakes", "shift", "thresholds", "confusion"):
            ours, theirs = (x.table(kind).filter(regex="^(?!.*seconds)") for x in (first, other))
            pd.testing.assert_frame_equal(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("way", WAYS)
def test_another_class_order_and_a_useless_classifier_stop_every_way(through, parts, way):
    model, sets = parts
    turned = {name: (inputs, (labels + 1) % 5) for name, (inputs, labels) in sets.items()}
    with pytest.raises(BadInput, match=r"--classes 1,2,3,4,0|labels \[1, 2, 3, 4, 0\]"):
        through(way, model, turned)
    guessing = network(5).requires_grad_(False)
    guessing[2].weight.zero_()
    with pytest.raises(BadInput, match="near chance"):
        through(way, guessing, sets)


def test_fit_has_the_guards_of_a_run(parts):
    model, sets = parts
    inputs, labels = sets["validation"]
    with pytest.raises(BadInput, match="in another"):
        uqbench.fit("energy", model, validation=(inputs, (labels + 1) % 5))
    for inside in (sets["validation"], (inputs[:50], labels[:50])):
        with pytest.raises(BadInput, match="identical to inputs in the train split"):
            uqbench.fit("knn", model, train=sets["validation"], validation=inside)


def test_sets_that_name_their_classes_meet_by_name(parts):
    model, sets = parts

    def folder(name, names):
        inputs, labels = sets[name]
        kept = [
            (x, names.index("abcde"[y]))
            for x, y in zip(inputs, labels, strict=True)
            if "abcde"[y] in names
        ]
        return type("Folder", (list,), {"classes": names})(kept)

    lacking = folder("test", [*"acde"])
    run = uqbench.compare(
        model, train=folder("train", [*"abcde"]), test=lacking, ood={"unseen": sets["unseen"]},
        shift={"fewer": lacking}, methods="energy",
    )  # fmt: skip
    inputs, labels = sets["test"]
    right = (model(inputs).argmax(dim=1) == labels)[labels != 1].double().mean()
    for table in (run.results, run.shift):
        assert table.query("metric == 'accuracy'")["value"].item() == pytest.approx(right)


def test_two_dimensional_tensors_get_their_map():
    points = torch.randn(200, 2, generator=torch.Generator().manual_seed(0))
    model = torch.nn.Linear(2, 2)
    model.load_state_dict({"weight": torch.eye(2), "bias": torch.zeros(2)})
    test = points, points.argmax(dim=1)
    run = uqbench.compare(model, test=test, ood={"far": points + 9}, methods="max-logit")
    assert len(run.maps) == 100**2
    expected = -run.maps[["x", "y"]].max(axis=1)
    assert run.maps["uncertainty"].tolist() == pytest.approx(expected.tolist(), abs=1e-5)


def test_every_detector_is_one_class(parts, tmp_path):
    model, sets = parts
    fitted = uqbench.fit("energy", model, validation=sets["validation"])
    exported = uqbench.load_detector(STORED / "knn")
    assert type(fitted) is type(exported)
    rows = exported.predict(STORED / "features.csv")
    assert exported.score(STORED / "features.csv").uncertainty.tolist() == [*rows["uncertainty"]]
    assert pickle.loads(pickle.dumps(exported)).predict(STORED / "features.csv").equals(rows)
    exported.save(tmp_path)
    pd.testing.assert_frame_equal(
        uqbench.load_detector(tmp_path).predict(STORED / "features.csv"), rows
    )


def test_classes_order_named_data_and_only_name_numbered_data(parts):
    model, sets = parts
    inputs, labels = sets["test"]
    right = (model(inputs).argmax(dim=1) == labels).double().mean()

    def accuracy(test, **keys):
        run = uqbench.compare(model, test=test, ood={"o": sets["unseen"]}, methods="energy", **keys)
        return run.results.query("metric == 'accuracy'")["value"].item()

    assert accuracy(sets["test"], classes=[*"10234"]) == pytest.approx(right)
    turned = type("Folder", (list,), {"classes": [*"abcde"]})(
        zip(inputs, (labels + 1) % 5, strict=True)
    )
    with pytest.raises(BadInput, match=r"classes=\['b', 'c', 'd', 'e', 'a'\]"):
        accuracy(turned)
    assert accuracy(turned, classes=[*"bcdea"]) == pytest.approx(right)
    part, other = (
        type("Folder", (list,), {"classes": [*x]})(zip(inputs, labels, strict=True))
        for x in ("abcdefg", "bcde")
    )
    with pytest.raises(BadInput, match="cannot be matched"):
        accuracy(part, shift={"other": other})


def test_an_error_in_the_callers_data_reaches_the_caller(parts):
    class Broken(list):
        def __getitem__(self, at):
            raise KeyError("no such photo")

    with pytest.raises(KeyError, match="no such photo"):
        uqbench.compare(parts[0], test=parts[1]["test"], ood={"o": Broken("abc")}, methods="energy")
