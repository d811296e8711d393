"""Hugging Face models give the features and the logits that their own libraries do."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import uqbench
from uqbench import BadInput, DataUnavailable
from uqbench.detector.export import export
from uqbench.networks.hub import building, description, files

SMALL = {"num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 16}


def features(folder, texts, prefix=None):
    about = description.for_texts([folder], "model", False, prefix, trains=False)
    backbone = building.backbone(about, "model", (), folder).eval()
    again = building.backbone(
        type(about).model_validate_json(about.model_dump_json()), "", (), None
    )
    again.eval().load_state_dict(backbone.state_dict())
    with torch.no_grad():
        tokens = torch.from_numpy(about.tokeniser.rows(texts)).long()
        found = backbone(tokens)
        assert torch.equal(found, again(tokens))
    return found.numpy()


@pytest.fixture
def copied(tiny_encoder, tmp_path):
    def copy(**changes):
        folder = shutil.copytree(tiny_encoder, tmp_path / "model", dirs_exist_ok=True)
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | changes))
        return folder

    return copy


@pytest.mark.parametrize(
    "pooling", ["mean", ["cls", "max"], ["mean_sqrt_len_tokens", "weightedmean", "lasttoken"]]
)
def test_features_are_those_of_sentence_transformers(tiny_encoder, intents, tmp_path, pooling):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    pooled = modules.Pooling(32, pooling)
    steps = [modules.Dense(pooled.get_embedding_dimension(), 8), modules.Normalize()]
    theirs = SentenceTransformer(
        modules=[modules.Transformer(str(tiny_encoder), max_seq_length=12), pooled, *steps],
        prompts={"ask": "what is "},
        default_prompt_name="ask",
        device="cpu",
    )
    theirs.save(str(tmp_path), create_model_card=False)
    texts = [*intents(12)["text"], "", "RAIN, Ünknown!"]
    np.testing.assert_allclose(features(tmp_path, texts), theirs.encode(texts), atol=1e-5)


@pytest.mark.slow(seconds=20)
def test_the_default_encoder_agrees_with_sentence_transformers(monkeypatch):
    from sentence_transformers import SentenceTransformer

    monkeypatch.delenv("UQBENCH_OFFLINE")
    try:
        _, folder = files.located("hf:sentence-transformers/all-MiniLM-L6-v2", Path())
    except DataUnavailable as error:
        pytest.skip(str(error))
    texts = ["Hi", "Où est ma carte ? 💳", "", "My card has still not come. " * 80]
    expected = SentenceTransformer(str(folder), device="cpu").encode(texts)
    np.testing.assert_allclose(features(folder, texts), expected, atol=1e-5)


def test_an_encoder_and_decoder_gives_its_encoder(copied):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    model = transformers.T5Model(transformers.T5Config(vocab_size=60, **sizes)).eval()
    model.save_pretrained(folder := copied())
    tokens = transformers.AutoTokenizer.from_pretrained(folder)("rain", return_tensors="pt")
    expected = model.encoder(tokens["input_ids"]).last_hidden_state.mean(dim=1).detach()
    np.testing.assert_allclose(features(folder, ["rain", "a b c"])[:1], expected, atol=1e-5)


def test_a_model_that_sees_its_padding_is_refused(copied):
    config = transformers.ConvBertConfig(vocab_size=60, embedding_size=16, **SMALL)
    config.initializer_range = 0.5
    transformers.ConvBertModel(config).save_pretrained(folder := copied())
    with pytest.raises(BadInput, match="changes with its padding"):
        features(folder, ["rain"])


def test_no_code_of_the_models_runs(copied, tmp_path):
    remote = {"AutoModel": "own.Model", "AutoConfig": "own.Config"}
    folder = copied(auto_map=remote, attn_implementation="someone/kernel")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert features(folder, ["rain"]).shape == (1, 32)
    with pytest.raises(BadInput, match=r"no model of the type 'own'.*never runs"):
        features(copied(auto_map=remote, model_type="own"), ["rain"])
    assert not (tmp_path / "ran").exists()


def test_missing_parts_are_named(copied, run_on, tables, monkeypatch):
    with pytest.raises(BadInput, match=r"no weights for 'encoder\.layer\.1\."):
        features(copied(num_hidden_layers=2), ["rain"])
    (folder := copied()).joinpath("tokenizer.json").unlink()
    with pytest.raises(BadInput, match="no tokenizer"):
        features(folder, ["rain"])
    with pytest.raises(DataUnavailable, match=r"someone/absent could not be had.*UQBENCH_OFFLINE"):
        run_on(backbone="hf:someone/absent")
    with pytest.raises(BadInput, match="holds texts, which mlp cannot read"):
        run_on(backbone="mlp")
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(BadInput, match=r"pip install 'uqbench\[text\]'"):
        run_on()


@pytest.mark.parametrize("numbers", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_classifier_keeps_its_logits_and_classes(
    run_on, tiny_classifier, intents, tmp_path, numbers
):
    train, test, names = intents(90), intents(30, 7), ["weather", "music", "money"]
    for name, table in ("train", train), ("test", test):
        labels = table["label"].map(names.index) if numbers else table["label"]
        table.assign(label=labels).to_csv(tmp_path / f"{name}.csv", index=False)
    sets = {name: tmp_path / f"{name}.csv" for name in ("train", "test")}
    run = run_on(**sets, checkpoint=tiny_classifier, methods="max-logit,odin,duq")
    (record,) = run.record.benchmarks.values()
    assert [each.lower() for each in record.classes] == names
    assert [(x.kind, x.method) for x in run.record.problems] == [("skipped", "duq")]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tiny_classifier)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_classifier)
    logits = torch.cat([model(**tokenizer(x, return_tensors="pt")).logits for x in test["text"]])
    found = run.samples.query("method == 'max-logit' and not is_ood")
    np.testing.assert_allclose(-found["uncertainty"], logits.detach().amax(dim=1), atol=1e-5)
    assert (found["prediction"] == found["label"]).mean() > 0.9
    assert "embeddings" in run.table("departures").query("method == 'odin'")["departure"].item()


def test_other_classes_and_an_untrained_head_are_refused(
    run_on, tiny_classifier, tiny_encoder, intents, tmp_path
):
    for name, seed in ("train", 0), ("test", 1):
        intents(40, seed, ["money", "animals"]).to_csv(tmp_path / f"{name}.csv", index=False)
    sets = {name: tmp_path / f"{name}.csv" for name in ("train", "test")}
    with pytest.raises(BadInput, match=r"has the classes 'Weather', 'Music', 'Money'.*--classes"):
        run_on(**sets, checkpoint=tiny_classifier)
    with pytest.raises(BadInput, match=r"no weights for 'classifier\.weight'.*--backbone"):
        run_on(**sets, checkpoint=tiny_encoder)


@pytest.mark.slow
def test_an_image_model_gets_its_own_preprocessing(tmp_path):
    torch.manual_seed(0)
    config = transformers.Dinov2Config(image_size=16, patch_size=4, **SMALL)
    (model := transformers.Dinov2Model(config).eval()).save_pretrained(folder := tmp_path / "dino")
    sizes = {"size": {"shortest_edge": 16}, "crop_size": {"height": 12, "width": 12}}
    (processor := transformers.BitImageProcessorPil(**sizes)).save_pretrained(folder)
    images = np.random.default_rng(0).integers(256, size=(60, 20, 20, 3), dtype=np.uint8)
    images[::2, :, :, 0] //= 8
    np.savez(tmp_path / "train.npz", images=images[:50], labels=np.arange(50) % 2)
    np.savez(tmp_path / "ood.npz", images=images[50:])
    sets = {name: tmp_path / f"{name}.npz" for name in ("train", "ood")}
    uqbench.run(**sets, backbone=str(folder), methods="knn", out=tmp_path / "run")

    export(tmp_path / "run", "knn", 0.9, tmp_path / "detector")
    detector = uqbench.load_detector(tmp_path / "detector", device="cpu")
    (arrived,) = detector.feed.batches(images[:3], None)
    pixels = processor([*map(Image.fromarray, images[:3])], return_tensors="pt")
    torch.testing.assert_close(
        detector.networks[0](detector.feed.preprocessed(arrived.values)),
        model(**pixels).pooler_output,
        atol=1e-4,
        rtol=0,
    )
