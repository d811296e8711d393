"""From a table of texts to a report, a detector and its decisions."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import uqbench
from uqbench import BadInput
from uqbench.cli import app
from uqbench.detector.export import export
from uqbench.interface.split import BatchLimit

SERVE = Path(__file__).parents[2] / "examples/serve_text.py"
STORED = Path(__file__).parent / "format-3"
HOSTILE = "<script>alert(1)</script> rain & {{ snow }}"
TRAINED = ["duq", "spherical-duq", "sngp", "mc-dropout", "ensemble"]


@pytest.fixture(scope="module")
def frozen(run_on, tiny_encoder, intents, tmp_path_factory):
    """A run and its detector, after their model's folder is gone."""
    folder = tmp_path_factory.mktemp("frozen")
    texts = [*intents(5, 1, ["animals"])["text"], HOSTILE, "zebra " * 30, ""]
    pd.DataFrame({"text": texts}).to_csv(folder / "odd.csv", index=False)
    model = shutil.copytree(tiny_encoder, folder / "model")
    run = run_on(ood=folder / "odd.csv", backbone=f"hf:{model}", prefix="please ")
    shutil.rmtree(model)
    export(run.folder, "blend", 0.9, folder / "detector")
    return run, folder / "detector", texts


@pytest.fixture(scope="module")
def tuned(run_on):
    methods = [*TRAINED, "softmax", "odin", "layer-mahalanobis"]
    return run_on(fine_tune=True, epochs=4, methods=methods)


def test_the_report_counts_cut_and_empty_texts_and_shows_texts_as_text(frozen):
    page = (frozen[0].folder / "report.html").read_text()
    assert "cut to the model&#39;s 24 tokens: 1 of 8 in odd." in page
    assert "which a detector rejects: 1 in odd." in page
    assert "&lt;script&gt;alert(1)&lt;/script&gt; rain &amp; {{ snow }}" in page
    assert HOSTILE not in page


def test_the_detector_scores_as_the_run_did_and_rejects_empty_texts(frozen, tmp_path):
    run, folder, texts = frozen
    detector = uqbench.load_detector(folder, device="cpu")
    found = detector.predict(texts)
    expected = run.samples.query("is_ood and method == 'blend'")["uncertainty"]
    np.testing.assert_allclose(found["uncertainty"], expected, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(detector.score(texts).uncertainty, found["uncertainty"])
    detector.threshold = 1e30
    dead = detector.predict(["", " \n", None, np.nan, "rain", "\ud800"])
    assert dead["reason"].tolist() == ["empty"] * 4 + ["", "error"]

    table = pd.DataFrame({"id": list("abcdefgh"), "Text": texts})
    table.to_csv(tmp_path / "incoming.csv", index=False)
    for inputs in (
        table,
        table.to_dict("list"),
        table.to_dict("records"),
        table["Text"],
        np.array(texts),
        iter(texts),
        tmp_path / "incoming.csv",
    ):
        scores = detector.predict(inputs)["uncertainty"]
        np.testing.assert_allclose(scores, found["uncertainty"], rtol=1e-4, atol=1e-4)
    words = ["predict", folder, tmp_path / "incoming.csv", "--out", tmp_path / "out.csv"]
    assert CliRunner().invoke(app, [*map(str, words)]).exit_code == 0
    assert pd.read_csv(tmp_path / "out.csv")["reason"].iloc[-1] == "empty"


def test_one_record_is_one_text(frozen):
    detector = uqbench.load_detector(frozen[1])
    assert detector.predict({"text": "rain snow"}).equals(detector.predict("rain snow"))


@pytest.mark.slow
def test_empty_texts_are_not_learnt_from_and_other_encoders_runs_merge(run_on, intents, tmp_path):
    data = intents(90)
    data.assign(text=data["text"].mask(data.index < 9, "")).to_csv(tmp_path / "gaps.csv")
    runs = [
        run_on(train=tmp_path / "gaps.csv", methods=method, prefix=prefix)
        for method, prefix in (("knn", "please "), ("softmax", None))
    ]
    record = runs[0].record.benchmarks["gaps"]
    assert sum(split.count for split in record.splits.values()) == 81
    assert "gaps: left out 9 empty train texts." in record.notes
    assert record.splits == runs[1].record.benchmarks["gaps"].splits


def test_a_string_is_a_text_and_never_a_file(frozen, tables):
    detector, name = uqbench.load_detector(frozen[1]), str(tables / "chatter.csv")
    assert detector.predict(name)["path"].tolist() == [""]
    assert "pathlib.Path" in detector.notes[0]
    assert len(detector.predict(Path(name))) == 40
    with pytest.raises(BadInput, match="takes strings, and not int"):
        detector.predict([3])


def test_fine_tuning_trains_the_encoder_of_each_method(tuned, tiny_encoder, tmp_path):
    from safetensors.torch import load_file

    start, name = load_file(tiny_encoder / "model.safetensors"), "encoder.layer.0.output.dense.bias"
    for method in TRAINED:
        export(tuned.folder, method, 0.9, tmp_path / method)
        for network in uqbench.load_detector(tmp_path / method, device="cpu").networks:
            (own,) = (x for key, x in network.state_dict().items() if key.endswith(name))
            assert (own - start[name]).abs().max() > 1e-5
    accuracy = tuned.results.query("metric == 'accuracy'")
    assert accuracy["value"].min() > 0.6, accuracy
    departures = tuned.table("departures").groupby("method")["departure"].sum()
    assert all("embeddings" in departures[method] for method in ("duq", "odin"))


@pytest.mark.parametrize("method", ["duq", "sngp", "mc-dropout", "odin", "layer-mahalanobis"])
def test_no_score_depends_on_padding_or_the_batch(tuned, tables, tmp_path, method):
    export(tuned.folder, method, 0.9, tmp_path)
    detector = uqbench.load_detector(tmp_path, device="cpu")
    texts = pd.read_csv(tables / "chatter.csv")["text"].tolist()[:6]
    expected = tuned.samples.query("is_ood and method == @method")["uncertainty"][:6]
    alone = [row.uncertainty for row in detector.stream(texts, batch_size=1)]
    padded = detector.predict([*texts, "zebra " * 30])["uncertainty"][:6]
    np.testing.assert_allclose([alone, padded], [expected] * 2, rtol=2e-4, atol=1e-6)


def test_long_texts_get_small_batches():
    lengths = np.array([10] * 300 + [512] * 9 + [4000])
    sizes = [*BatchLimit(1024).map(lambda x: x.stop - x.start, len(lengths), lengths)]
    assert sizes == [204, 96, 4, 4, 1, 1]


@pytest.mark.slow(seconds=30)
@pytest.mark.parametrize("method", ["blend", "duq", "ensemble"])
def test_the_graph_decides_alike_without_pytorch(frozen, tuned, tmp_path, method):
    run, texts = frozen[0] if method == "blend" else tuned, [*frozen[2], "rain snow sunny cloud"]
    export(run.folder, method, 0.9, tmp_path, onnx=True)
    start = "import sys; sys.modules['torch'] = None\n" + SERVE.read_text()
    done = subprocess.run(
        [sys.executable, "-c", start, tmp_path],
        input="\n".join(texts),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    served = pd.DataFrame(map(json.loads, done.stdout.splitlines())).drop(columns="text")
    expected = uqbench.load_detector(tmp_path, device="cpu").predict(texts)[served.columns]
    pd.testing.assert_frame_equal(served, expected, check_dtype=False, rtol=1e-3, atol=1e-4)
    export(run.folder, method, 0.9, tmp_path)
    assert not (tmp_path / "tokenizer.json").exists()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mc-dropout", "layer-mahalanobis"])
def test_a_method_inside_the_encoder_has_no_graph(tuned, tmp_path, method):
    with pytest.raises(BadInput, match="works inside the text encoder"):
        export(tuned.folder, method, 0.9, tmp_path, onnx=True)


def test_a_stored_detector_keeps_its_scores():
    expected = pd.read_csv(STORED / "expected.csv", keep_default_na=False)
    found = uqbench.load_detector(STORED, device="cpu").predict(expected.pop("text"))
    pd.testing.assert_frame_equal(found[expected.columns], expected, check_dtype=False, atol=1e-4)
