"""A detector at a camera: dead frames, bytes, and frames that come one at a time."""

import io
import json
import pickle
import shutil
from itertools import islice

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from uqbench import BadInput, load_detector, load_run
from uqbench.runs.merging import merge

EXPORT = "export {} --method knn --keep 1 --out {}"


@pytest.fixture(scope="module")
def folder(uqbench, scene_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    (folder / "printed.txt").write_text(uqbench(EXPORT, scene_run, folder))
    return folder


@pytest.fixture(scope="module")
def detector(folder):
    return load_detector(folder)


def test_predict_says_why_it_rejects(uqbench, folder, scenes, tmp_path):
    (tmp_path / "empty.png").touch()
    paths = [scenes / name for name in ("dead", "new", "scrap")] + [tmp_path / "empty.png"]
    uqbench("predict {} {} {} {} {} --out {}", folder, *paths, tmp_path / "out.csv", status=1)
    rows = pd.read_csv(tmp_path / "out.csv").fillna({"reason": ""})
    assert rows.columns[-1] == "reason"
    assert rows["reason"][:4].tolist() == ["blank", "blurred", "noise", "saturated"]
    assert rows["reason"].iloc[-1] == "error"
    above = rows["uncertainty"][4:-1] > load_detector(folder).threshold
    assert 0 < above.sum() < len(above)
    assert rows["reason"][4:-1].tolist() == np.where(above, "uncertain", "").tolist()
    assert rows["accepted"].equals(rows["reason"] == "")


def test_a_decision_still_unpacks_into_six_values(detector, scenes):
    (row,) = detector.stream(scenes / "dead/blank.png")
    path, _, _, _, accepted, error = row
    assert (path, accepted, error) == (str(scenes / "dead/blank.png"), False, "")
    assert row.reason == pickle.loads(pickle.dumps(row)).reason == "blank"
    assert row._replace(path="").reason == "blank"


def test_export_tries_dead_frames_with_the_check_and_without(
    uqbench, folder, scene_run, scenes, tmp_path
):
    printed = (folder / "printed.txt").read_text()
    assert "rejected as blank: black, flat colour" in printed
    assert "ACCEPTED" not in printed
    printed = uqbench(EXPORT + " --no-frame-check", scene_run, tmp_path)
    assert "because --no-frame-check" in printed
    assert "ACCEPTED: " in printed
    assert load_detector(tmp_path).predict(scenes / "dead/blank.png")["accepted"][0]


def test_a_run_without_limits_says_so_and_still_merges(uqbench, scene_run, tmp_path):
    old = shutil.copytree(scene_run, tmp_path / "old")
    record = json.loads((old / "run.json").read_text())
    del record["benchmarks"]["parts"]["frame_limits"]
    (old / "run.json").write_text(json.dumps(record))
    printed = uqbench(EXPORT, old, tmp_path / "detector")
    assert "has no limits" in printed
    assert "ACCEPTED: " in printed
    merged = merge({run: load_run(run) for run in (scene_run, old)})
    assert merged.record.benchmarks["parts"].frame_limits["failed"] == 0


@pytest.mark.slow
def test_a_plugins_frames_are_tried_as_far_as_they_can_be(uqbench, scenes, tmp_path, write):
    plugin = write(
        "mine.py",
        """
        from uqbench import PostHoc

        class Lenient(PostHoc):
            name = "lenient"

            def uncertainty(self, outputs):
                return 0 * outputs.logits[:, 0]
        """,
    )
    command = "run --train {} --ood {} --plugin {} --out {} --methods lenient --backbone mlp"
    uqbench(command + " --epochs 8", scenes / "parts", scenes / "scrap", plugin, tmp_path / "run")
    export, paths = "export {} --method lenient --out {}", (tmp_path / "run", tmp_path / "d")
    assert "rejected as blank" in uqbench(export, *paths)
    assert "not tried" in uqbench(export + " --no-frame-check", *paths)
    assert "ACCEPTED: black" in uqbench(export + " --no-frame-check --plugin {}", *paths, plugin)


def test_bytes_and_open_files_score_as_their_path_does(detector, scenes):
    path = scenes / "new/2-0.png"
    content, expected = path.read_bytes(), detector.predict(path)["uncertainty"][0]
    with path.open("rb") as file:
        forms = [content, bytearray(content), memoryview(content), io.BytesIO(content), file]
        alone = [row for form in forms for row in detector.stream(form)]
        together = detector.predict([*forms, b"", content[:100], b"no image"])
        assert not file.closed
    assert [row.path for row in alone] == ["", "", "", "", str(path)]
    scores = [*(row.uncertainty for row in alone), *together["uncertainty"][:5]]
    np.testing.assert_allclose(scores, [expected] * 10, 1e-4)
    assert together["reason"][5:].tolist() == ["error"] * 3
    with path.open() as text:
        assert "'rb'" in detector.predict(text)["error"][0]


@pytest.mark.parametrize("form", [str, Image.open, lambda path: path.read_bytes()])
@pytest.mark.parametrize(("batch_size", "asked"), [(None, [1, 2, 3, 4]), (3, [3, 3, 3, 6])])
def test_a_live_frame_is_answered_before_the_next_is_taken(
    detector, scenes, form, batch_size, asked
):
    taken = []

    def camera():
        for _ in range(100):
            taken.append(None)
            yield form(scenes / "new/2-0.png")

    assert [len(taken) for _ in islice(detector.stream(camera(), batch_size), 4)] == asked


def test_what_is_there_already_is_scored_in_batches(detector, scenes, monkeypatch):
    sizes, decide = [], detector.decide
    monkeypatch.setattr(detector, "decide", lambda rows: sizes.append(len(rows)) or decide(rows))
    files = sorted(scenes.glob("new/*"))
    for inputs in (files, scenes / "new", iter([scenes / "new"]), pd.Series(files)):
        assert len(list(detector.stream(inputs))) == 12
    detector.predict(iter(files))
    assert sizes == [12] * 5
    with pytest.raises(BadInput, match="batch_size"):
        next(detector.stream(files, 0))
