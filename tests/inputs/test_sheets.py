import numpy as np
import pandas as pd
import pytest

from uqbench.inputs.kinds import open_user_data
from uqbench.inputs.rows.kind import Rows
from uqbench.messages.errors import BadInput

ROWS = 40
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RANDOM.normal(size=ROWS), "label": np.repeat(["a", "b"], ROWS // 2)})


@pytest.fixture
def sheet(tmp_path):
    def sheet(table, labelled=True, **options):
        pd.DataFrame(table).to_csv(tmp_path / "table.csv", index=False)
        return open_user_data(tmp_path / "table.csv", labelled=labelled, **options)

    return sheet


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Unnamed: 0", np.arange(ROWS)),
        ("Unnamed: 0.1", RANDOM.integers(0, 500, ROWS)),
        ("index", RANDOM.permutation(500)[:ROWS]),
        ("Nr", np.arange(ROWS)),
        ("sample", np.arange(ROWS) + 1),
        ("sample", np.arange(ROWS) + 1.0),
        ("serial", np.arange(ROWS) + 1001),
        ("shuffled", RANDOM.permutation(ROWS)),
        ("filtered", np.delete(np.arange(ROWS + 3), [4, 9, 30])),
        ("joined", np.tile(np.arange(ROWS // 2), 2)),
    ],
)
def test_a_column_that_counts_the_rows_is_ignored_and_named(sheet, name, values):
    source = sheet(TABLE.assign(**{name: values}))
    assert source.columns == ["x"]
    assert f"{name.lower().replace(' ', '_')!r}, for counting the rows" in source.notes[0]


@pytest.mark.parametrize(
    "values",
    [
        np.arange(ROWS) % 12,  # months
        np.sort(RANDOM.integers(18, 60, ROWS)),
        np.sort(RANDOM.permutation(900)[:ROWS]),
        np.arange(ROWS) + 0.5,
        np.repeat([0, 1], ROWS // 2),
    ],
)
def test_a_measurement_in_order_stays_a_feature(sheet, values):
    assert sheet(TABLE.assign(index_finger=values)).columns == ["x", "index_finger"]


def test_a_models_own_features_are_never_taken_for_counters(sheet):
    table = {"Unnamed: 0": np.arange(ROWS), "day": np.arange(ROWS) + 1, "x": TABLE["x"]}
    named = ["unnamed:_0", "x"]
    assert sheet(table, labelled=False, columns=named).columns == named
    for width, columns in ((1, ["x"]), (2, ["day", "x"]), (3, ["unnamed:_0", "day", "x"])):
        assert sheet(table, labelled=False, width=width).columns == columns
    assert sheet(table, labelled=False).columns == ["day", "x"]


def test_booleans_in_any_case_are_one_and_zero(sheet):
    table = {"wet": ["True", "FALSE", "true", "false"]}
    source = sheet(table | {"label": list("abab"), "is_ood": [False] * 4})
    assert source.load("train", Rows()).inputs.tolist() == [[1], [0], [1], [0]]
    other = sheet({"wet": ["0", "TRUE"]}, labelled=False, columns=source.columns)
    assert other.load("test", Rows()).inputs.tolist() == [[0], [1]]
    with pytest.raises(BadInput, match="line 4: 'maybe' in the column 'wet'"):
        sheet({"wet": ["True", "False", "maybe"], "label": list("aba")}).load("train", Rows())


def test_whole_floats_are_the_same_class_but_leading_zeros_are_not(sheet):
    train = ["7", "007", "1.0", "1", "1.1", "1.10"]
    test = ["7.0", "7.000000000000000000e+00", "1,0", "007"]
    splits = ["train"] * len(train) + ["test"] * len(test)
    source = sheet({"x": [0.5] * 10, "label": train + test, "split": splits})
    assert sorted(source.class_names) == ["007", "1.0", "1.1", "1.10", "7"]
    found = [source.class_names[label] for label in source.load("test", Rows()).labels]
    assert found == ["7", "7", "1.0", "007"]


RISING = 5000 + RANDOM.integers(1, 40, 200).cumsum()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("customer_id", RISING),
        ("Customer ID", RANDOM.choice(RISING[:80], 200)),
        ("customerID", RANDOM.permutation(RISING)),
        ("subscriber_id", [f"{each}-VHVEG" for each in RISING]),
        ("ticket", RISING),
        ("ticket", RISING[::-1]),
        ("ticket", np.r_[RISING[::2], RISING[1::2]]),
        ("ticket", np.r_[RISING[0], RISING[:-1]]),
        ("CustomerID", RANDOM.permutation(RISING[:100].repeat(2))),
        ("timestamp", RISING + 0.5),
        ("created_at", RANDOM.permutation(RISING) + 1_700_000_000),
    ],
)
def test_an_identifier_is_ignored_and_named(sheet, name, values):
    source = sheet({"x": RANDOM.normal(size=200), name: values, "label": np.arange(200) // 100})
    assert source.columns == ["x"]
    assert f"{name.lower().replace(' ', '_')!r}, for identifying the rows" in source.notes[0]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("shop_id", RANDOM.integers(0, 5, 200)),
        ("amount_paid", RANDOM.permutation(RISING)),
        ("days_to_due_date", RANDOM.integers(0, 90, 200)),
        ("pipe_id", RANDOM.normal(size=200)),
        ("malic_acid", RANDOM.normal(size=200)),
        ("salary", RANDOM.permutation(RISING)),
        ("salary", np.sort(RANDOM.normal(10**7, 10**6, 200).astype(int))),
    ],
)
def test_a_measurement_is_no_identifier(sheet, name, values):
    assert sheet({name: values, "label": np.arange(200) % 2}).columns == [name]
