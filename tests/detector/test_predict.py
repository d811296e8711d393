import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from uqbench import BadInput, load_detector

FORMAT_1 = Path(__file__).parent / "format-1"


@pytest.fixture(scope="module")
def exported(uqbench, photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipped")
    command = "run --train {} --ood {} --out {} --methods mahalanobis --epochs 15"
    uqbench(command, photos / "given", photos / "scrap", folder / "run")
    uqbench(
        "export {} --method mahalanobis --keep 0.75 --out {}", folder / "run", folder / "detector"
    )
    return folder / "detector"


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_scores_of_images_match_the_run(exported, photos, assert_scores_match):
    for name in ("given", "scrap"):
        decisions = load_detector(exported).predict(photos / name)
        run = exported.parent / "run"
        assert_scores_match(decisions, f"{photos / name}/", run, "mahalanobis", name)


def test_the_asked_share_of_the_validation_images_is_kept(uqbench, exported, photos, tmp_path):
    printed = uqbench("predict {} {} --out {}", exported, photos / "given/val", tmp_path / "a.csv")
    assert "19 accepted, 5 rejected, 0 failed" in printed
    assert pd.read_csv(tmp_path / "a.csv")["accepted"].sum() == 19  # ⌈25 × 0.75⌉


def test_bad_files_get_rows_and_names_stay_text(uqbench, exported, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    red = photos / "given/train/=red/p0_0.png"
    for name in ("=1+1.png", 'z,"猫".png'):
        shutil.copy(red, name)
    Path("cut.png").write_bytes(red.read_bytes()[:200])
    Path("notes.txt").touch()
    printed = uqbench("predict {} . --out out.csv", exported, status=1)
    assert "ignored" in printed
    first, cut, last = rows_of(Path("out.csv"))
    assert ",".join(first) == "path,prediction,confidence,uncertainty,accepted,error,reason"
    assert (first["path"], first["prediction"], first["error"]) == ("'=1+1.png", "'=red", "")
    assert last == first | {"path": 'z,"猫".png'}
    assert list(cut.values())[:5] == ["cut.png", "", "", "", "false"]
    assert "truncated" in cut["error"]


def test_only_earlier_decisions_are_replaced(uqbench, exported, photos, tmp_path):
    out, command = tmp_path / "out.csv", "predict {} {} --out {}"
    uqbench(command, exported, photos / "given", out)
    uqbench(f"{command} --overwrite", exported, photos / "scrap", out)
    assert "does not exist" in uqbench(command, exported, tmp_path / "nothing", out, status=2)
    assert "no images" in uqbench(f"{command} --overwrite", exported, tmp_path, out, status=2)
    assert len(rows_of(out)) == 10
    out.write_text("path,label\n")
    assert "was changed" in uqbench(command, exported, photos / "scrap", out, status=2)
    assert out.read_text() == "path,label\n"


def test_paths_images_and_arrays_give_the_same_score(exported, photos):
    detector, path = load_detector(str(exported)), photos / "scrap/p0_0.png"
    pixels = np.array(Image.open(path))
    forms = [
        str(path),
        Image.open(path),
        pixels,
        pixels / 255,
        torch.tensor(pixels).permute(2, 0, 1),
    ]
    batches = [*forms[:4], np.stack([pixels] * 2), iter(forms)]
    scores = pd.concat(map(detector.predict, batches))["uncertainty"]
    np.testing.assert_allclose(scores, [detector.predict(path)["uncertainty"][0]] * 11, 1e-4)
    assert detector.predict([]).empty
    with pytest.raises(BadInput, match="one colour image or three grey ones"):
        detector.predict(forms[4])
    with pytest.raises(BadInput, match="without normalisation"):
        detector.predict(pixels - 128.0)


def test_inputs_are_read_as_they_are_needed(exported):
    def endless():
        while True:
            yield np.zeros((8, 8), np.uint8)

    assert next(load_detector(exported).stream(endless())).error == ""


def test_a_format_1_detector_gives_its_recorded_scores():
    recorded = pd.read_csv(FORMAT_1 / "expected.csv")
    decisions = load_detector(FORMAT_1).predict(recorded)
    assert decisions["prediction"].tolist() == recorded["prediction"].tolist()
    assert decisions["accepted"].tolist() == recorded["accepted"].tolist()
    np.testing.assert_allclose(decisions["uncertainty"], recorded["uncertainty"], 1e-4, 1e-5)


def test_features_are_taken_by_name_and_bad_rows_cost_only_themselves(photos, tmp_path):
    detector = load_detector(FORMAT_1)
    (tmp_path / "new.csv").write_text("id,Mass,Width\na,1,2\nb,?,2\nc,3e38,-3e38\n")
    decisions = detector.predict(tmp_path / "new.csv")
    assert decisions["path"].tolist() == [f"{tmp_path}/new.csv:{name}" for name in "abc"]
    assert (decisions["error"] != "").tolist() == [False, True, True]
    alone = detector.predict(np.array([2, 1]))["uncertainty"][0]
    assert decisions["uncertainty"][0] == pytest.approx(alone)
    for wrong in (photos / "scrap", np.zeros((2, 3)), pd.DataFrame({"width": [1]})):
        with pytest.raises(BadInput, match=r"takes (2 )?features|no column 'mass'"):
            detector.predict(wrong)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 4}, "has format 4"),
        ({"threshold": "high"}, "damaged at threshold"),
        ({"weights": "../elsewhere.safetensors"}, "damaged at weights"),
        ({"weights": f"method-{'0' * 16}.safetensors"}, "Copy the whole folder"),
        ({"classes": ["one"]}, "do not fit its weights"),
        ({}, "does not match its hash"),
    ],
)
def test_a_damaged_detector_is_refused(tmp_path, change, message):
    folder = shutil.copytree(FORMAT_1, tmp_path / "detector")
    manifest = json.loads((folder / "detector.json").read_text())
    (folder / "detector.json").write_text(json.dumps(manifest | change))
    if not change:
        weights = folder / manifest["weights"]
        weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(BadInput, match=message):
        load_detector(folder)
