"""What ImageNet's sizes set off, at sizes of a few hundred bytes."""

import hashlib

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import uqbench
from uqbench import BadInput, Data, Outputs
from uqbench.inputs.images.geometry import Geometry
from uqbench.inputs.images.kind import Images
from uqbench.inputs.images.streamed import StreamedImages
from uqbench.inputs.kinds import open_user_data
from uqbench.inputs.subset import Subset
from uqbench.sources.passes import read_outputs, write_outputs
from uqbench.store import mapped
from uqbench.store.cache import Cache
from uqbench.store.tensors import load_state, save_state

METHODS = ["energy", "knn", "mahalanobis++", "vim", "she", "laplace", "blend", "fdbd"]


def as_if_large(monkeypatch):
    monkeypatch.setattr(mapped, "LARGE_BYTES", 500)
    monkeypatch.setattr(mapped, "CHUNK_BYTES", 400)
    monkeypatch.setattr("uqbench.interface.model.CHUNK", 32)
    monkeypatch.setattr("uqbench.methods.knn.BLOCK", 64)


def test_each_reader_of_a_pile_has_its_own_copy(monkeypatch):
    as_if_large(monkeypatch)
    rows = torch.randn(100, 3).bfloat16()
    pile = mapped.Pile(rows.split(7))
    pile.whole().zero_()
    assert pile._file is not None and pile.whole().equal(rows)


def test_large_state_is_saved_and_read_without_copies(monkeypatch, tmp_path):
    bank = torch.randn(100, 3)
    save_state(tmp_path / "small", state := {"bank": bank, "part": bank[10:], "k": 3})
    as_if_large(monkeypatch)
    save_state(tmp_path / "large", state)
    assert (tmp_path / "large").read_bytes() == (tmp_path / "small").read_bytes()
    assert (tmp_path / "large").stat().st_mode == (tmp_path / "small").stat().st_mode
    load_state(tmp_path / "large")["bank"].zero_()
    torch.testing.assert_close(load_state(tmp_path / "large"), state)


@pytest.mark.parametrize("given_as", ["arrays", "module", "npz", "trained"])
def test_mapped_outputs_give_the_same_scores(given_as, monkeypatch, tmp_path, bench):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.Softplus(), torch.nn.Linear(8, 3))
    model.requires_grad_(False)
    inputs = {name: torch.randn(150, 6) for name in ("train", "test", "ood")}
    model[2].bias -= model(inputs["train"]).mean(dim=0)  # so that it predicts every class
    sets = {name: (x, model(x).argmax(dim=1)) for name, x in inputs.items()}
    outputs = {name: Outputs(model[:2](x), model(x), y) for name, (x, y) in sets.items()}
    for name, each in outputs.items():
        head = {"head_weight": model[2].weight, "head_bias": model[2].bias}
        np.savez(tmp_path / name, features=each.features.double(), labels=each.labels, **head)

    def scores(cache):
        monkeypatch.setenv("UQBENCH_CACHE", str(tmp_path / cache))
        if given_as in ("npz", "trained"):
            suite = "[benchmarks.b]\ntrain = 'train.npz'\ntest = 'test.npz'\nood = 'ood.npz'\n"
            network = "backbone = 'mlp'\nepochs = 1" if given_as == "trained" else ""
            run = bench(suite + network, methods=METHODS)
        else:
            own = sets if given_as == "module" else outputs
            keys = {"model": model} if given_as == "module" else {"head": model[2]}
            keys |= {"train": own["train"], "test": own["test"], "ood": {"other": own["ood"]}}
            run = uqbench.compare(**keys, methods=METHODS, options={"knn": {"neighbours": 70}})
        assert set(run.samples["method"]) == set(METHODS)
        return run.samples["uncertainty"].to_numpy()

    expected = scores("small")
    as_if_large(monkeypatch)
    np.testing.assert_allclose(scores("large"), expected, rtol=1e-4, atol=1e-5)
    assert given_as != "trained" or any(tmp_path.glob("large/outputs/*/features.rows"))


@pytest.fixture
def photos(tmp_path):
    random = np.random.default_rng(0)
    for number in range(60):
        (folder := tmp_path / "photos" / "abc"[number % 3]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (10, 12, 3), "u1")).save(folder / f"{number}.png")
    (tmp_path / "photos/a/empty.png").touch()
    return tmp_path / "photos"


def test_a_streamed_folder_gives_the_run_of_a_decoded_one(photos, bench, monkeypatch, tmp_path):
    def run(cache):
        monkeypatch.setenv("UQBENCH_CACHE", str(tmp_path / cache))
        suite = (
            "[benchmarks.b]\ntrain = 'photos'\nskip_bad = true\nepochs = 2\ncorruptions = 'blur'"
        )
        return bench(suite, methods=["softmax"])

    decoded = run("decoded")
    monkeypatch.setattr("uqbench.inputs.decoded.MOST_KEPT_BYTES", 0)
    streamed = run("streamed")
    pd.testing.assert_frame_equal(streamed.samples, decoded.samples)
    assert streamed.record.benchmarks == decoded.record.benchmarks
    assert {file.stat().st_size for file in tmp_path.glob("streamed/images/*/*.pixels")} == {0}


@pytest.mark.parametrize("processes", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_streamed_image_that_changes_is_named(photos, cache, monkeypatch, processes):
    monkeypatch.setattr("uqbench.inputs.decoded.MOST_KEPT_BYTES", 0)
    monkeypatch.setattr("uqbench.inputs.images.streamed.decoders", lambda: processes)
    data = open_user_data(photos, labelled=True, skip_bad=True)
    images = data.load("train", Images(geometry=Geometry(height=10, width=12, channels=3))).inputs
    assert isinstance(images, StreamedImages)
    assert (images[:20][1] == np.asarray(Image.open(photos / "a/3.png"))).all()
    Image.new("RGB", (12, 10)).save(photos / "a/3.png")
    with pytest.raises(BadInput, match=r"3\.png was changed"):
        images[:20]


@pytest.mark.parametrize("large", [False, True])
def test_each_reader_of_stored_outputs_has_its_own_copy(large, monkeypatch, tmp_path):
    if large:
        as_if_large(monkeypatch)
    rows = torch.randn(100, 3).bfloat16()
    batches = (Outputs(part, part[:, :0]) for part in rows.split(7))
    entry = Cache(tmp_path).obtain("outputs", "key", lambda at: write_outputs(at, batches, 100))
    read_outputs(entry).features.zero_()
    again = read_outputs(entry)
    assert again.features.equal(rows) and again.logits.shape == (100, 0)


def test_matrices_side_by_side_are_read_and_hashed_as_if_joined(monkeypatch):
    monkeypatch.setattr(mapped, "CHUNK_BYTES", 64)
    whole = np.random.default_rng(0).normal(size=(23, 5)).astype("f4")
    lazy, rows = mapped.SideBySide(whole[:, :3], whole[:, 3:]), np.array([22, 0, 7])
    for index in (rows, np.arange(4, 9), slice(None, None, 4), 3):
        np.testing.assert_array_equal(lazy[index], whole[index])
    known = Data(whole, fingerprint=hashlib.sha256(whole.data).hexdigest())
    assert Data(lazy).inputs_digest() == Data(whole).inputs_digest() == known.inputs_digest()
    subset = Subset.whole("set", Data(lazy), labelled=False)
    expected = [hashlib.sha256(row.tobytes()).digest() for row in whole]
    assert subset.where(rows).row_hashes == [expected[at] for at in rows]
    assert subset.row_hashes == expected
    whole[2, 0] = whole[20, 4] = np.nan
    assert np.flatnonzero(~mapped.finite_rows(lazy)).tolist() == [2, 20]
