"""The user's method goes on working, end to end, once a built-in has taken its name."""

import numpy as np
import pytest

import uqbench
from uqbench import BadInput, Method, Outputs, PostHoc
from uqbench.detector.export import export
from uqbench.plugins.registry import load_registry

MINE = """
from uqbench import PostHoc

class Mine(PostHoc):
    name = "energy"

    def uncertainty(self, outputs):
        return outputs.features.sum(dim=1)
"""


def test_it_runs_and_exports_and_neither_detector_takes_the_others_code(
    write, tmp_path, monkeypatch
):
    monkeypatch.setattr("uqbench.report.figures.draw", lambda view: [])
    plugin, points = write("mine.py", MINE), np.random.default_rng(0).normal(size=(5, 2))
    for name, files in (("mine", [plugin]), ("built-in", [])):
        flags = {"train": "two-moons", "methods": "energy", "epochs": 5, "plugin": files}
        run = uqbench.run(**flags, out=tmp_path / f"{name}-run")
        assert len([x for x in run.record.problems if "your plugin" in x.reason]) == len(files)
        export(tmp_path / f"{name}-run", "energy", 0.95, tmp_path / name)

    def scores(name, *files):
        return uqbench.load_detector(tmp_path / name, files).predict(points)["uncertainty"].tolist()

    assert scores("built-in") == scores("built-in", plugin) != scores("mine", plugin)
    with pytest.raises(BadInput, match="needs the plugin that defines the method 'energy'"):
        scores("mine")
    with pytest.raises(BadInput, match="your own energy"):
        Method.load(next((tmp_path / "mine").glob("method-*")))


def test_a_class_that_was_saved_before_the_name_was_taken_still_loads(tmp_path, monkeypatch):
    class Mine(PostHoc):
        name = "energy"

        def uncertainty(self, outputs):
            return outputs.logits[:, 0]

    logits = np.random.default_rng(0).normal(size=(50, 3))
    outputs = Outputs(None, logits, logits.argmax(axis=1))
    with monkeypatch.context() as earlier:
        earlier.delitem(load_registry().methods, "energy")
        uqbench.fit(Mine, validation=outputs).save(tmp_path)
    loaded = uqbench.load_detector(tmp_path, [Mine])
    assert loaded.predict(outputs)["uncertainty"].tolist() == pytest.approx(logits[:, 0])
    with pytest.raises(BadInput, match="needs the plugin"):
        uqbench.load_detector(tmp_path)
