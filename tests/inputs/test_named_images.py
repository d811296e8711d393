import numpy as np
import pandas as pd
import pytest

from uqbench.inputs.kinds import open_user_data
from uqbench.messages.errors import BadInput

NAMES = [f"ISIC_{number}" for number in range(6)]


@pytest.fixture
def opened(tmp_path):
    def opened(columns, folders=("train",), labelled=True, **options):
        for file in (tmp_path / x / f"{name}.JPG" for x in folders for name in NAMES):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
        table = pd.DataFrame(columns | {"target": [0, 1] * 3})
        table.to_csv(tmp_path / "train.csv", index=False)
        return open_user_data(tmp_path / "train.csv", labelled=labelled, **options)

    return opened


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("folder", [".", "images", "jpeg/train"])
@pytest.mark.parametrize(
    "columns",
    [
        {"image_name": NAMES, "age": 50},
        {"Image ID": [f"{name}.JPG" for name in NAMES], "age": 50},
        {"filename": [f"{name}.JPG" for name in NAMES], "age": 50},
        {"id": NAMES},
    ],
)
def test_images_are_found_by_their_names(opened, tmp_path, columns, folder, labelled):
    found = opened(columns, [folder], labelled)
    assert found.files == [tmp_path / folder / f"{name}.JPG" for name in NAMES]


def test_of_two_folders_the_csvs_own_is_taken_or_else_one_must_be_named(opened, tmp_path):
    columns = {"image_name": NAMES, "age": 50}
    with pytest.raises(BadInput, match=r"in both .*large and .*small.*--root"):
        opened(columns, ["large", "small"])
    assert opened(columns, [], root=tmp_path / "small").files[0].parent.name == "small"
    assert opened(columns, ["train"]).files[0].parent.name == "train"


def test_it_never_trains_on_the_other_columns_unasked(opened):
    with pytest.raises(BadInput, match=r"names images, such as 'ISIC_0'.*--root.*'age'"):
        opened({"image_name": NAMES, "age": 50}, [])
    assert opened({"id": NAMES, "age": 50}, []).columns == ["age"]
    for column in ("id", "scan", "petid"):
        with pytest.raises(BadInput, match=rf"'{column}' .* names the images.*rename it 'image'"):
            opened({column: NAMES, "age": 50})


def test_embeddings_beside_their_images_stay_the_inputs(opened):
    embeddings = {f"e{at}": np.linspace(0.1, 0.9, 6) for at in range(32)}
    assert opened({"image_name": NAMES} | embeddings).columns == [*embeddings]
