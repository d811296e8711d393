"""`uqbench select`."""

import io
import shlex

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression
from typer.testing import CliRunner

from uqbench.cli import app
from uqbench.inputs.images.dead_frames import scene

ROWS = "--train labelled.csv --backbone identity"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, blobs):
    monkeypatch.chdir(tmp_path)
    blobs(24).to_csv("labelled.csv", index=False)
    blobs(100, seed=1).drop(columns="label").to_csv("pool.csv", index=False)


def select(line, status=0):
    done = CliRunner().invoke(app, ["select", *shlex.split(line)], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return pd.read_csv(io.StringIO(done.stdout)) if done.stdout else None, done.stderr


def test_it_writes_the_smallest_margins_of_a_logistic_regression(blobs):
    select(f"{ROWS} --pool pool.csv --count 7 --method margin --out next.csv")
    chosen, train, pool = pd.read_csv("next.csv"), blobs(24), pd.read_csv("pool.csv")
    inputs = train.drop(columns="label")
    model = LogisticRegression(C=25 / inputs.var(ddof=0).sum(), tol=1e-9).fit(
        inputs, train["label"]
    )
    ordered = np.sort(model.predict_proba(pool))
    gaps = pd.Series(ordered[:, -1] - ordered[:, -2]).nsmallest(7)
    assert [*chosen] == ["path", "rank", "prediction", "uncertainty"]
    assert chosen["path"].tolist() == [f"pool.csv:{at + 1}" for at in gaps.index]
    assert chosen["rank"].tolist() == [*range(1, 8)]
    assert chosen["prediction"].tolist() == [*model.predict(pool.iloc[gaps.index])]
    assert chosen["uncertainty"].tolist() == pytest.approx([*(1 - gaps)], abs=1e-3)


def test_it_skips_what_is_labelled_unreadable_empty_or_nearly_the_same(blobs):
    pool, labelled = pd.read_csv("pool.csv"), blobs(24).drop(columns="label")
    burst = pool.iloc[[0] * 4] + 1e-4 * np.arange(4)[:, None]
    faulty = pd.DataFrame([["x", 1, 1, 1, 1, 1], [1, *[None] * 5]], columns=pool.columns)
    parts = [pool, labelled[:3], labelled[3:5] + 1e-4, burst, faulty]
    pd.concat(parts).to_csv("dirty.csv", index=False)
    chosen, said = select(f"{ROWS} --pool dirty.csv --count 500")
    assert sorted(chosen["path"]) == sorted(f"dirty.csv:{at}" for at in range(1, 101))
    for words in (
        "3 labelled already (such as dirty.csv:101)", "4 nearly the same as another",
        "2 nearly the same as a labelled one", "1 dead or empty", "1 unreadable",
        "fewer than the 500",
    ):  # fmt: skip
        assert words in said
    assert len(select(f"{ROWS} --pool dirty.csv --count 500 --independent")[0]) == 106


def test_a_first_batch_needs_no_labels_and_reaches_every_cluster():
    random, clusters = np.random.default_rng(0), np.repeat(range(4), [70, 10, 10, 10])
    table = pd.DataFrame(random.normal(30 * np.eye(4)[clusters]), columns=[*"wxyz"])
    table.assign(number=range(100)).to_csv("pool.csv", index=False)
    chosen, said = select("--pool pool.csv --count 4")
    assert sorted(clusters[chosen["path"].str.split(":").str[1].astype(int) - 1]) == [0, 1, 2, 3]
    assert chosen[["prediction", "uncertainty"]].isna().all().all() and "ignored 'number'" in said
    assert "core-set, random, typiclust" in select("--pool pool.csv --count 4 --method bald", 2)[1]


@pytest.mark.parametrize(
    ("labelled", "method"),
    [(range(0, 100, 5), "badge"), (range(5, 100, 5), "typiclust"), (range(5), "typiclust")],
)
def test_one_table_that_is_partly_labelled_is_both(blobs, labelled, method):
    table = blobs(100)
    table.assign(label=table["label"][[*labelled]]).to_csv("all.csv", index=False)
    chosen, said = select("--train all.csv --pool all.csv --count 99 --backbone identity")
    assert {*chosen["path"]} == {f"all.csv:{at + 1}" for at in range(100) if at not in labelled}
    assert f"With {len(labelled)} labels, {method} chose" in said


def test_minus_one_stands_for_no_label_unless_it_may_be_a_class(blobs):
    features, known = blobs(100).iloc[:, :6].to_numpy(), np.arange(100) % 5 == 0
    line = "--train all.npz --pool all.npz --count 99 --backbone identity"
    np.savez("all.npz", features=features, labels=np.where(known, np.arange(100) // 25, -1))
    assert "With 20 labels, badge chose 80" in select(line)[1]
    np.savez("all.npz", features=features, labels=np.where(known, np.arange(100) // 50, -1))
    assert "--classes" in select(line, 2)[1]
    assert {*select(f"{line} --classes 0,1")[0]["prediction"]} == {0, 1}
    assert "100 labelled already" in select(f"{line} --classes=-1,0,1", 2)[1]


def test_a_pool_that_is_named_twice_counts_once():
    chosen, _ = select(f"{ROWS} --pool pool.csv --pool ./pool.csv --count 200 --independent")
    assert len(chosen) == chosen["path"].nunique() == 100


def test_the_form_of_the_pool_changes_nothing():
    pool = pd.read_csv("pool.csv")
    np.savez("pool.npz", features=pool.to_numpy())
    pool[pool.columns[::-1]].rename(columns=str.upper).to_csv("other.csv", sep=";", index=False)
    pool[:40].to_parquet("one.parquet")
    pool[40:].to_csv("two.csv", index=False)
    forms = ["pool.csv", "pool.npz", "other.csv", "one.parquet --pool two.csv"]
    first, *others = (select(f"{ROWS} --pool {x} --count 5 --method badge")[0] for x in forms)
    for other in others:
        pd.testing.assert_frame_equal(other.drop(columns="path"), first.drop(columns="path"))


def test_images_come_from_folders_and_files_and_dead_frames_stay_out(tmp_path):
    random = np.random.default_rng(0)
    for name in [
        *(f"labelled/{x}/{at}" for x in ("=a", "b") for at in range(4)),
        *(f"pool/{at}" for at in range(12)),
        "one",
    ]:
        (path := tmp_path / f"{name}.png").parent.mkdir(parents=True, exist_ok=True)
        scene((48, 48), random).save(path)
    Image.new("RGB", (48, 48)).save("pool/black.png")
    (tmp_path / "pool/cut.png").write_bytes(b"\x89PNG")
    (tmp_path / "pool/copy.png").write_bytes((tmp_path / "labelled/b/0.png").read_bytes())
    chosen, _ = select(
        "--train labelled --pool pool --pool one.png --count 20 --epochs 1 --backbone mlp"
    )
    assert {*chosen["path"]} == {"one.png", *(f"pool/{at}.png" for at in range(12))}
    assert {*chosen["prediction"]} == {"'=a", "b"}  # which a spreadsheet takes for no formula


@pytest.mark.slow
def test_texts_come_from_tables_and_lines(intents, tiny_encoder, tmp_path):
    intents(12).to_csv("texts.csv", index=False)
    texts = [*intents(20, seed=1)["text"]]
    (tmp_path / "lines.txt").write_text("\n".join([*texts, texts[0].upper() + "!"]))
    pd.DataFrame({"text": [" ", intents(12)["text"][0], "zebra horse"], "id": [7, 8, 9]}).to_csv(
        "more.csv", index=False
    )
    pools = f"--pool lines.txt --pool more.csv --count 50 --backbone hf:{tiny_encoder}"
    expected = {"more.csv:9", *(f"lines.txt:{at}" for at in range(1, 21))}
    assert {*select(f"--train texts.csv {pools}")[0]["path"]} == expected
    assert {*select(pools)[0]["path"]} == {"more.csv:8", *expected}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--count 5", "--pool is missing"),
        (f"{ROWS} --train pool.csv --pool pool.csv --count 5", "--train takes one"),
        ("--pool pool.csv", "--count is missing"),
        ("--pool pool.csv --count 0", "count"),
        ("--pool none.csv --count 5", "no file or folder none.csv"),
        ("--pool pool.csv --count 5 --method margni", "margin"),
        (f"{ROWS} --pool labelled.csv --count 5", "nothing left to label: 24 labelled already"),
        (f"{ROWS} --pool pool.csv --count 5 --method outlier-exposure", "auxiliary"),
        (f"{ROWS} --pool pool.csv --count 5 --out pool.csv", "--overwrite"),
        (f"{ROWS} --pool digits --count 5", "digits holds images"),
    ],
)
def test_bad_input_is_named(line, cause):
    assert cause in select(line, 2)[1]
