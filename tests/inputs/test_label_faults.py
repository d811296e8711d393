import numpy as np
import pandas as pd
import pytest
from PIL import Image

from uqbench.inputs.kinds import open_user_data
from uqbench.inputs.rows.kind import Rows
from uqbench.messages.errors import BadInput

PETS = ["cat", "dog", "horse", "type a"] * 100


@pytest.fixture
def opened(tmp_path):
    def opened(labels, form="csv", **options):
        path, values = tmp_path / f"data.{form}", np.random.default_rng(0).random(len(labels))
        if form == "npz":
            np.savez(path, features=values[:, None], labels=labels)
        elif form == "txt":
            Image.new("L", (2, 2)).save(tmp_path / "a.png")
            path.write_text("".join(f"a.png {label}\n" for label in ["cat", *labels]))
        else:
            columns = labels if isinstance(labels, pd.DataFrame) else {"label": labels}
            pd.DataFrame(columns).assign(x=values).to_csv(path, index=False)
        return open_user_data(path, labelled=True, **options)

    return opened


@pytest.mark.parametrize("gap", ["NA", "nan", "NaN", "?", "N/A", "#N/A", "None", "null", "-", ""])
def test_gaps_among_numbers_are_missing_labels_named_by_line(opened, gap):
    labels = ["0", "1", gap, "1.0", gap]
    with pytest.raises(BadInput, match=r"(?s)line 4: .*line 6: .*--skip-bad"):
        opened(labels)
    skipping = opened(labels, skip_bad=True)
    assert skipping.class_names == ["0", "1"]
    assert skipping.load("train", Rows()).ids == ["1", "2", "4"] and "line 6" in skipping.notes[1]


@pytest.mark.parametrize("form", ["csv", "npz", "txt"])
@pytest.mark.parametrize("gap", ["NA", "nan", "?"])
def test_gaps_among_words_are_missing_labels_too(opened, form, gap):
    with pytest.raises(BadInput, match="missing label"):
        opened([*PETS, gap], form)
    assert gap in opened([*PETS, gap], form, classes=[gap]).class_names


@pytest.mark.parametrize(
    "labels",
    [
        ["US", "NA", "DE"],
        ["Na", "Cl", "K"],
        ["None", "Minor", "Major"],
        ["?", "!", "a"],
        ["a", "A"] * 100,
        ["AA", "Aa", "aa"] * 100,
        [*PETS, "type b", "fox", "ant", "bat", "bat"],
        ["classA", "Stage III"] * 100 + ["classC", "Stage IIIA"],
        ["AUS"] * 100 + ["AUT"],
        ["model 10"] * 100 + ["model 1", "model 11"],
        ["horse", "house"] * 50,
    ],
)
def test_real_classes_are_not_taken_for_faults(opened, labels):
    assert {*opened(labels).class_names} == {*labels}


@pytest.mark.parametrize("form", ["csv", "txt"])
@pytest.mark.parametrize(
    ("slip", "likely"),
    [("Cat ", "cat"), ("cta", "cat"), ("cats", "cat"), ("ct", "cat"), ("cst", "cat"),
     ("hourse", "horse"), ("type_a", "type a"), ("dog.", "dog"), ("\uff44og", "dog")],
)  # fmt: skip
def test_a_slip_is_refused_with_its_line_unless_it_is_listed(opened, form, slip, likely):
    with pytest.raises(BadInput, match=f"line 402: the label '{slip.strip()}' .* '{likely}'"):
        opened([*PETS, slip], form)
    assert len(opened([*PETS, slip], form, classes=[slip.strip()]).class_names) == 5


@pytest.mark.parametrize("labels", [["yes", "no", "NA"], ["OK", "NG", "NA"], ["yes", "no", "No"]])
def test_short_labels_have_gaps_and_slips_too(opened, labels):
    with pytest.raises(BadInput, match="line 202"):
        opened(labels[:2] * 100 + labels[2:])


def test_two_common_spellings_are_refused(opened):
    with pytest.raises(BadInput, match="'DOG' is likely to be 'dog'"):
        opened([*PETS, *["DOG"] * 80], "npz")


def test_a_folder_called_na_is_a_class_and_a_misspelt_one_is_not(tmp_path):
    for number, name in enumerate(["0", "1", "NA", *["cat"] * 20]):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / f"{number}.png").touch()
    assert open_user_data(tmp_path, labelled=True).class_names == ["0", "1", "cat", "NA"]
    (tmp_path / "NA").rename(tmp_path / "cta")
    with pytest.raises(BadInput, match=r"cta/2\.png: .* 'cat'"):
        open_user_data(tmp_path, labelled=True)


def test_two_columns_that_could_be_the_label_need_it_named(opened):
    table = pd.DataFrame({"class": [1, 2, 3, 1], "Target": list("abab"), "kind": [5, 5, 6, 6]})
    with pytest.raises(BadInput, match=r"both a column 'class' and a column 'target'.*`label`"):
        opened(table)
    assert opened(table, label="Target").class_names == ["a", "b"]
    assert opened(table, label="kind").columns == ["x"]
    assert opened(table.assign(**{"class": [0, 1, 0, 1]})).class_names == ["0", "1"]
