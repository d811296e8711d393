"""`compare` and `fit` on DataFrames and strings, against `run` and `export` on the same files."""

import numpy as np
import pandas as pd
import pytest
import torch

import uqbench
from uqbench import BadInput, PostHoc, compare, fit, load_detector
from uqbench.detector.export import export

COLUMNS = ["method", "is_ood", "label", "prediction", "uncertainty"]


def plants(count, seed=0, shift=0):
    random, kinds = np.random.default_rng(seed), np.arange(count) % 3
    values = (random.normal(size=(count, 3)) + 3 * np.eye(3)[kinds] + shift).round(4)
    table = pd.DataFrame(values, columns=["height", "width", "age"], index=np.arange(count)[::-1])
    table.loc[::11, "age"] = np.nan
    soil, names = random.choice(["clay", "sand"], count), np.array(["oak", "ash", "elm"])
    return table.assign(
        soil=soil, tree=names[kinds], plot=random.permutation(count) // 2, tag=kinds
    )


def same_samples(one, other):
    pd.testing.assert_frame_equal(one.samples[COLUMNS], other.samples[COLUMNS])


def test_a_dataframe_gives_the_run_and_the_detector_of_its_file(tmp_path, monkeypatch):
    train, far = plants(180), plants(30, 1, 6).drop(columns=["tree", "tag"])
    train.to_csv(tmp_path / "train.csv", index=False)
    far.to_csv(tmp_path / "far.csv", index=False)
    keys = {"label": "tree", "ignore": ["tag"], "group": "plot", "epochs": 3}
    files = {"train": tmp_path / "train.csv", "ood": tmp_path / "far.csv", "out": tmp_path / "run"}
    expected = uqbench.run(**files, methods=["knn@duq"], **keys)
    export(tmp_path / "run", "knn@duq", 0.9, tmp_path / "exported")
    exported = load_detector(tmp_path / "exported")

    monkeypatch.setenv("UQBENCH_CACHE", str(tmp_path / "empty"))
    kept = train.copy()
    same_samples(compare(train=train, ood={"far": far}, methods="knn@duq", **keys), expected)
    fit("knn@duq", train=train, keep=0.9, **keys).save(tmp_path / "fitted")
    detector = load_detector(tmp_path / "fitted")
    assert detector.threshold == pytest.approx(exported.threshold)
    pd.testing.assert_frame_equal(detector.predict(far), exported.predict(far))
    pd.testing.assert_frame_equal(train, kept)


def test_strings_give_the_cross_fitted_detector_of_their_file(tmp_path, intents, tiny_encoder):
    train, animals = intents(120), [*intents(20, 1, ["animals"])["text"]]
    train.to_csv(tmp_path / "train.csv", index=False)
    (tmp_path / "animals.txt").write_text("\n".join(animals))
    files = {"train": tmp_path / "train.csv", "ood": tmp_path / "animals.txt"}
    expected = uqbench.run(**files, backbone=tiny_encoder, methods=["knn"], out=tmp_path / "run")
    export(tmp_path / "run", "knn", 0.95, tmp_path / "exported")
    exported = load_detector(tmp_path / "exported")

    pair = train["text"].to_numpy(str), [*train["label"]]
    run = compare(train=pair, ood={"animals": animals}, methods="knn", backbone=tiny_encoder)
    same_samples(run, expected)
    detector = fit("knn", train=pair, backbone=tiny_encoder)
    assert detector.threshold == pytest.approx(exported.threshold)
    pd.testing.assert_frame_equal(
        detector.predict([*animals, ""]), exported.predict([*animals, ""])
    )


def test_without_ood_data_classes_are_held_out_and_a_method_object_is_never_cached():
    class Scaled(PostHoc):
        def uncertainty(self, outputs):
            return -self.factor * outputs.logits.amax(dim=1)

    def run(factor):
        method, train = Scaled(), plants(90)
        method.factor = factor
        return compare(train=(train[["height", "width"]], train["tree"]), methods=method, epochs=1)

    first, second = run(1), run(2)
    assert first.record.benchmarks["data"].held_out == ["oak"]
    np.testing.assert_allclose(2 * first.samples["uncertainty"], second.samples["uncertainty"])


@pytest.fixture(scope="module")
def tuned(tiny_classifier):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(tiny_classifier)
    return model, AutoTokenizer.from_pretrained(tiny_classifier)


def probabilities(tuned, texts):
    model, tokenizer = tuned
    with torch.no_grad():
        return model(**tokenizer([*texts], padding=True, return_tensors="pt")).logits.softmax(dim=1)


@pytest.mark.parametrize(
    "form",
    [
        "module",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("tokenizer", "pipeline", "name")),
    ],
)
def test_a_hugging_face_classifier_scores_strings_as_it_does_itself(
    tuned, tiny_classifier, intents, form
):
    from transformers import pipeline

    (model, tokenizer), test = tuned, intents(30, 1)
    given = {
        "module": lambda: {"model": model},
        "tokenizer": lambda: {"model": model, "tokenizer": tokenizer},
        "pipeline": lambda: {"model": pipeline("text-classification", model, tokenizer=tokenizer)},
        "name": lambda: {"model": f"hf:{tiny_classifier}"},
    }[form]()
    before, animals = model.config.to_dict(), intents(9, 2, ["animals"])["text"]
    pair = test["text"], test["label"]
    run = compare(**given, test=pair, ood={"animals": animals}, methods="max-probability")
    expected = probabilities(tuned, [*test["text"], *animals]).amax(dim=1)
    np.testing.assert_allclose(run.samples["confidence"], expected, 1e-4)
    assert model.config.to_dict() == before


def test_its_detector_needs_no_training_data_and_holds_the_model(tuned, intents, tmp_path):
    texts = [*intents(9, 3)["text"]]
    fit("softmax", tuned[0], tokenizer=tuned[1], validation=intents(60, 1)).save(tmp_path)
    answers, expected = load_detector(tmp_path).predict(texts), probabilities(tuned, texts)
    names = [tuned[0].config.id2label[at].lower() for at in expected.argmax(dim=1).tolist()]
    assert answers["prediction"].tolist() == names
    np.testing.assert_allclose(answers["confidence"], expected.amax(dim=1), 1e-4)


PAIR = ["rain today", "my card"], ["weather", "money"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: compare(train=PAIR[0]), r"train needs labels\. Give it as \(texts, labels\)"),
        (lambda: compare(train=(PAIR[0], [1])), "2 inputs, and 1 labels"),
        (lambda: compare(train=(PAIR[0], ["a", None])), "line 2: the column 'label' is empty"),
        (lambda: compare(train=PAIR, ood={"a": "zebra"}), "Put a single text in a list"),
        (lambda: compare(train=PAIR, ood=["zebra"]), "dictionary of sets"),
        (lambda: compare(train=PAIR, backbones="x"), "backbone"),
        (lambda: compare(train=PAIR, tokenizer="x"), "goes with a `model`"),
        (lambda: compare(test=PAIR), "takes `train`"),
        (lambda: compare(train=plants(9), label="kind"), "<train> has no column 'kind'"),
        (lambda: compare(torch.nn.Linear(1, 2), test=PAIR), "Linear cannot take"),
        (lambda: fit("knn", train=PAIR, ood={"a": ["zebra"]}), "argument 'ood'"),
        (lambda: fit("knn", train=plants(60), label="tree", validation_size=0), "`validation`"),
        (lambda: uqbench.run(train=plants(9)), r"uqbench\.compare takes"),
        (lambda: uqbench.run(train=PAIR), r"uqbench\.compare takes"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(BadInput, match=message):
        call()
