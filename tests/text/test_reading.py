"""Which files hold texts, and which column has them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uqbench import BadInput
from uqbench.inputs.kinds import open_user_data
from uqbench.inputs.rows.kind import Rows
from uqbench.inputs.text import likeness, readers
from uqbench.inputs.text.kind import Texts


@pytest.fixture
def opened(tmp_path, intents):
    def open_table(rename=(), labelled=True, how=(), **columns):
        table = intents(60).rename(columns=dict(rename)).assign(**columns)
        table.to_csv(tmp_path / "table.csv", index=False)
        return open_user_data(tmp_path / "table.csv", labelled=labelled, **dict(how))

    return open_table


NOISE = np.random.default_rng(0).normal(size=60).round(3)


@pytest.mark.parametrize(
    ("rename", "columns", "found"),
    [
        ({}, {}, "text"),
        ({"text": "What they said", "label": "Intent"}, {}, "what_they_said"),
        ({"text": "said", "label": "intent"}, {"ticket_id": range(500, 560), "year": 2020}, "said"),
        ({"text": "Message"}, {"channel": ["web", "app"] * 30}, "message"),
    ],
)
def test_a_column_of_texts_needs_no_flag(opened, rename, columns, found):
    reader = opened(rename, **columns)
    assert (reader.kind, reader.text_column) == (Texts, found)
    assert reader.class_names == ["money", "music", "weather"]


@pytest.mark.parametrize("name", ["text", "remark"])
def test_texts_beside_measurements_stop_with_both_flags(opened, name):
    with pytest.raises(BadInput, match=f"--text {name}.*'size', pass --ignore {name}"):
        opened({"text": name}, size=NOISE)
    assert opened({"text": name}, how={"text": name}, size=NOISE).kind is Texts
    assert opened({"text": name}, how={"ignore": [name]}, size=NOISE).kind is Rows


def test_two_columns_of_texts_or_of_possible_labels_stop(opened, intents):
    with pytest.raises(BadInput, match=r"texts in 'text', 'reply'.*--text text"):
        opened(reply=intents(60, 1)["text"])
    with pytest.raises(BadInput, match="--label"):
        opened({"label": "intent"}, domain=["a", "b"] * 30)
    with pytest.raises(BadInput, match="no column 'mesage'"):
        opened(how={"text": "mesage"})


def test_wordy_categories_are_no_texts_and_chinese_is(opened, tmp_path):
    wordy = ["some college but no degree", "left school at sixteen"] * 30
    assert opened({"text": "education"}, education=wordy, size=NOISE).kind is Rows
    chinese = ["".join(map(chr, range(0x4E00 + at, 0x4E0A + at))) for at in range(60)]
    assert opened({"text": "said"}, said=chinese).kind is Texts


@pytest.mark.parametrize("first", ["question", "text", "image"])
def test_a_label_that_could_name_a_column_is_no_header(opened, first):
    reader = opened({"text": "comment", "label": "type"}, type=[first, "other"] * 30)
    assert (reader.text_column, len(reader.ids)) == ("comment", 60)


def test_a_few_long_categories_are_no_texts_under_any_name(opened):
    bodies = ["Sport Utility Vehicle", "Crew Cab Pickup", "Four Door Sedan"] * 20
    assert opened({"text": "body"}, body=bodies, fuel=["gas", "diesel"] * 30).kind is Rows


def test_other_data_may_name_its_texts_otherwise(opened, intents):
    how = {"expected": Texts, "text": "message"}
    assert opened(labelled=False, how=how, size=NOISE).text_column == "text"
    with pytest.raises(BadInput, match="no column 'message', and several"):
        opened(labelled=False, how=how, reply=intents(60, 1)["text"])


@pytest.mark.slow
def test_class_folders_score_as_the_table_does(run_on, tables, intents, tmp_path):
    data = intents(90).sort_values("label", kind="stable")
    data.to_csv(tmp_path / "same.csv", index=False)
    for at, (text, label) in enumerate(data.to_numpy()):
        (tmp_path / "folders" / label).mkdir(parents=True, exist_ok=True)
        (tmp_path / "folders" / label / f"{at}.TXT").write_text(f"{text}\r\n", "utf-8-sig")
    (tmp_path / "folders/README.md").write_text("Requests")
    lines = (tables / "chatter.csv").read_text().splitlines()[1:]
    (tmp_path / "chatter.txt").write_text("\n\n".join(lines))
    table = run_on(train=tmp_path / "same.csv", methods="knn")
    files = run_on(train=tmp_path / "folders", ood=tmp_path / "chatter.txt", methods="knn")
    assert files.samples["uncertainty"].tolist() == table.samples["uncertainty"].tolist()

    (tmp_path / "folders/money/old.txt").write_text("café", "utf-16")
    with pytest.raises(BadInput, match=r"money/old.txt: it is not UTF-8 text\n.*--skip-bad"):
        run_on(train=tmp_path / "folders")


def test_limits_are_stated(opened, monkeypatch, run_on, tmp_path, intents):
    intents(30).replace({intents(30)["text"][3]: "rain " * 200_001}).to_csv(tmp_path / "long.csv")
    with pytest.raises(BadInput, match="line 5: it has 1,000,004 characters, and the limit"):
        run_on(train=tmp_path / "long.csv")
    monkeypatch.setattr(readers, "MOST_TEXTS", 59)
    with pytest.raises(BadInput, match="60 texts, and the limit is 59"):
        opened()


def test_near_copies_pair_up_and_other_requests_do_not():
    texts = [
        "When will the card that I ordered last week arrive?",
        "when will the card that i ordered last week arive",
        "WHEN will the card that I ordered last week arrive, please??",
        "Where is order 1234 now",
        "where is order 98 now?",
        "When will the refund for last week arrive?",
        "Can I cancel the card that I ordered?",
        "",
        "?!",
    ]
    pairs = likeness.near_texts(texts, np.zeros(len(texts), int))
    assert {*map(tuple, pairs.T.tolist())} == {(0, 1), (0, 2), (1, 2), (3, 4)}


def test_a_class_that_is_one_template_is_not_one_group():
    texts = [f"Disk {at} is {at * 7}% full" for at in range(20)]
    assert not likeness.near_texts(texts, np.zeros(20, int)).size


@given(st.lists(st.text("ab c", max_size=30), min_size=2, max_size=12))
def test_only_texts_that_share_enough_are_paired(texts):
    def runs(text):
        padded = f" {' '.join(text.split())} ".ljust(4)
        return {padded[at : at + 4] for at in range(len(padded) - 3)}

    others = [f"{'xyz'[at % 3] * 9} {chr(0x400 + at) * 40}" for at in range(len(texts))]
    texts = [*texts, *others]
    pairs = likeness.near_texts(texts, np.zeros(len(texts), int))
    for one, other in ((runs(texts[x]), runs(texts[y])) for x, y in pairs.T):
        assert len(one & other) >= likeness.LEAST_SHARED * len(one | other)
    copies = [at for at, x in enumerate(texts) if x.strip() and texts.count(x) > 1]
    assert {*copies} <= {*pairs.ravel()}


def test_copies_stay_in_one_split(run_on, intents, tmp_path):
    data = intents(90).query("text.str.len() > 45")
    copies = [data.assign(text=data["text"] + end) for end in ("", "!", " now", "s")]
    table = pd.concat(copies, ignore_index=True)
    table.to_csv(tmp_path / "copies.csv", index=False)
    run = run_on(train=tmp_path / "copies.csv", methods="softmax")
    tested = (run.samples.query("not is_ood")["id"].astype(int) - 1) % len(data)
    assert len(tested) > 20 and {*tested.value_counts()} == {4}
