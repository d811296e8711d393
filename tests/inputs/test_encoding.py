from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.impute import MissingIndicator
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from uqbench.inputs.duplicates import likeness
from uqbench.inputs.kind import NetworkInputs
from uqbench.inputs.kinds import open_user_data
from uqbench.inputs.rows.encoding import MOST_CATEGORIES
from uqbench.inputs.rows.kind import Rows
from uqbench.inputs.subset import Subset
from uqbench.messages.errors import BadInput

ROWS = 60
SPEC, MLP = SimpleNamespace(mean=None, deviation=None, checkpoint=None), NetworkInputs("mlp")


@pytest.fixture
def opened(tmp_path):
    def opened(cells, labelled=True, **how):
        frame = pd.DataFrame(cells)
        base = {"x": np.random.default_rng(0).normal(size=len(frame)), "label": frame.index % 2}
        pd.DataFrame(base | dict(frame.items())).to_csv(tmp_path / "table.csv", index=False)
        return open_user_data(tmp_path / "table.csv", labelled=labelled, **how)

    return opened


def subset_of(reader):
    kind = Rows.chosen(SPEC, MLP, reader)
    return kind, Subset.whole("table", reader.load("train", kind), labelled=True)


def learnt(reader):
    kind, train = subset_of(reader)
    return kind.learnt(SPEC, MLP, train)


def features(kind, reader, split="train"):
    stored = torch.from_numpy(reader.load(split, kind).inputs)
    return kind.normaliser(torch.device("cpu"))(stored).numpy()


def cycled(*cells):
    return [cells[row // 2 % len(cells)] for row in range(ROWS)]


def test_features_are_scikit_learns_from_the_training_split_alone(opened):
    frame = pd.DataFrame(
        {
            "x": [1, 2, 4, 9, np.nan, 50, 3],
            "mass": [1, np.nan, 5, 6, 7, 100, np.nan],
            "site": ["b", "a", "a", "", "b", "only in test", ""],
            "split": ["train"] * 4 + ["test"] * 3,
        }
    )
    kind = learnt(reader := opened(frame))
    theirs = make_column_transformer(
        (StandardScaler(), ["x", "mass"]),
        (MissingIndicator(error_on_new=False), ["x", "mass"]),
        (OneHotEncoder(categories=[["a", "", "b"]], handle_unknown="ignore"), ["site"]),
    ).fit(frame[:4])
    unseen = [0, 3 * 3**0.5, 0]
    expected = np.c_[np.nan_to_num(theirs.transform(frame[4:])), unseen]
    stored = Rows.model_validate_json(kind.model_dump_json())
    np.testing.assert_allclose(features(stored, reader, "test"), expected, 1e-3, 1e-6)
    assert "only in test" not in kind.model_dump_json()


def test_complete_numbers_are_only_standardised_as_an_array_is(opened):
    kind, train = subset_of(reader := opened({"mass": cycled(5.1, 7.3, 1e6)}))
    table, array = (each.learnt(SPEC, MLP, train) for each in (kind, Rows()))
    assert features(table, reader).tolist() == features(array, reader).tolist()
    assert [*array.model_dump()] == ["geometry", "mean", "deviation"]


def test_spellings_of_one_category_and_of_a_gap_agree(opened):
    sites = cycled("North", "7", "", "No", "Aa", "AA")
    kind = learnt(train := opened({"site": sites, "x": cycled("1", "", "3")}))
    cells = {
        "site": ["NORTH", "7.0", "N/A", "NO", "Aa", "AA"],
        "x": ["1", "?", "3", "1", "NA", "3"],
    }
    other = opened(cells, labelled=False, columns=train.columns)
    assert features(kind, other, "test").tolist() == features(kind, train)[:12:2].tolist()
    assert len(kind.encoding.columns[1].categories) == 6


@pytest.mark.parametrize(
    "cells",
    [
        cycled("red", "green", "blue", "7"),
        cycled("1", "2", "3", "4+"),
        cycled("36 months", "60 months"),
        cycled("18-25", "26-40", "41-65"),
        cycled("yes", "no", ""),
        cycled("Mar", "May"),
    ],
)
def test_what_is_taken_as_categories(opened, cells):
    assert len(learnt(opened({"c": cells})).encoding.columns[1].categories) == len({*cells})


@pytest.mark.parametrize(
    "cells",
    [
        [*cycled("10", "11", "12")[1:], "12 kg"],
        cycled("10", "11", "12 kg"),
        [*cycled("0", "1")[1:], "maybe"],
        [f"{row * 7 % 50}.5" if row % 3 == 0 else "too low" for row in range(ROWS)],
        [f"{row * 7 % 25} kg" for row in range(ROWS)],
        [f"${row * 7}.50" for row in range(ROWS)],
        [f"[{row}, 1]" for row in range(ROWS)],
    ],
)
def test_numbers_with_words_among_them_are_refused(opened, cells):
    with pytest.raises(BadInput, match=r"line \d+: .* in the column 'c' is"):
        learnt(opened({"c": cells}))


@pytest.mark.parametrize(
    ("cells", "why"),
    [
        ([f"Person {chr(65 + row % 26)}{row}" for row in range(ROWS)], "identifying the rows"),
        ([f"{row * 2654435761:x}" for row in range(ROWS)], "identifying the rows"),
        (cycled("2024-01-31", "2024-02-01", ""), "holding dates or times"),
        (cycled("31/01/2024 10:00", "1/2/2024 9:30"), "holding dates or times"),
        (cycled("Jan 31, 2024", "Feb 1, 2024"), "holding dates or times"),
        (cycled("1706659200000", "1706745600000"), "holding dates or times"),
        (cycled("", "NA"), "being empty"),
    ],
)
def test_what_is_ignored_is_named(opened, cells, why):
    reader = opened({"c": cells})
    assert (reader.columns, reader.notes[0]) == (["x"], f"table.csv: ignored 'c', for {why}.")


def test_rare_categories_share_a_feature_that_is_less_of_a_surprise(opened):
    cities = [f"city {chr(0x4E00 + number)}" for number in range(2 * MOST_CATEGORIES)]
    kind = learnt(opened({"city": cities * 3}))
    assert kind.shape == (1 + MOST_CATEGORIES + 1,)
    assert kind.encoding.columns[1].other == pytest.approx(2**0.5, abs=0.01)


def test_a_column_named_category_is_a_feature_unless_it_repeats_the_label(opened):
    assert opened({"category": cycled("a", "b", "c")}).columns == ["x", "category"]
    assert opened({"category": ["a", "b"] * 30}).columns == ["x"]
    assert "'name' tells the class" in opened({"name": ["a", "b"] * 30}).notes[0]


def test_a_footnote_is_no_class(opened):
    with pytest.raises(BadInput, match="line 6: 'Source: Ann' has no values"):
        opened({"label": [*"abab", "Source: Ann"], "x": [0.5, None, 3, 1, None]})


def test_near_duplicates_are_found_among_categories_and_gaps(opened):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(60, 8)), columns=[*"xabcdefg"])
    frame = frame.mask(random.random(frame.shape) < 0.05)
    frame = frame.assign(site=random.choice([*"pqr"], 60), label=frame.index % 2)
    frame = frame.loc[(bursts := frame.index.repeat(4))].reset_index(drop=True)
    frame.iloc[:, :8] += random.normal(0, 0.005, (240, 8))
    kind, rows = subset_of(opened(frame))
    assert pd.factorize(likeness(kind, [rows])[0].near)[0].tolist() == bursts.tolist()


def test_arrays_and_checkpoints_cannot_stand_for_categories(opened, tmp_path):
    reader = opened({"site": cycled("a", "b")})
    np.savez(tmp_path / "other.npz", features=np.ones((3, 2)))
    other = open_user_data(tmp_path / "other.npz", labelled=False, columns=reader.columns)
    with pytest.raises(BadInput, match="takes the categories of 'site'"):
        other.load("test", learnt(reader))
    with pytest.raises(BadInput, match="how a checkpoint takes them"):
        Rows.chosen(SimpleNamespace(checkpoint=["a.pt"]), MLP, reader)
