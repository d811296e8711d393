import datetime
import gzip
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from uqbench.inputs.tables import from_frame, is_table, limits, numbers, read_table, stem
from uqbench.messages.errors import BadInput

FRAME = pd.DataFrame(
    {
        "Mass g": np.array([5.1, 1e-7, 3], "f4"),
        "wet": [True, False, True],
        "kind": pd.Categorical([" a", None, "007"]),
        "day": pd.to_datetime(["2024-01-31", None, "2024-02-01"]),
        "note": ['He said "no",\n\nand left', "1+1", "total"],
    },
    pd.Index([12345678901, 7, 9], name="Part"),
)
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path),
    "csv.gz": lambda frame, path: frame.to_csv(path),
    "tsv.gz": lambda frame, path: frame.to_csv(path, sep="\t"),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "xlsx": lambda frame, path: frame.to_excel(path),
    "jsonl.gz": lambda frame, path: (frame.reset_index(drop=not frame.index.name)).to_json(
        path, orient="records", lines=True, date_format="iso", double_precision=15
    ),
}


def saved(frame, suffix, folder):
    if suffix == "frame":
        return from_frame(frame, "The frame")
    WRITERS[suffix](frame, path := folder / f"table.{suffix}")
    return read_table(path)


@pytest.mark.parametrize("suffix", [*WRITERS, "frame"])
def test_every_format_gives_the_same_cells(suffix, tmp_path):
    table = saved(FRAME, suffix, tmp_path)
    assert list(table.columns) == ["part", "mass_g", "wet", "kind", "day", "note"]
    assert table["part"].tolist() == ["12345678901", "7", "9"]
    assert (numbers(table, ["mass_g"], np.float32)[:, 0] == FRAME["Mass g"]).all()
    assert table["wet"].tolist() == ["True", "False", "True"]
    assert table["kind"].tolist() == ["a", "", "007"]
    assert table["day"].str[:10].tolist() == ["2024-01-31", "", "2024-02-01"]
    assert table["note"].tolist() == FRAME["note"].tolist()


@pytest.mark.parametrize("suffix", [*WRITERS, "frame"])
def test_an_index_without_a_name_is_no_column(suffix, tmp_path):
    assert list(saved(FRAME.rename_axis(None)[["wet", "kind"]], suffix, tmp_path)) == [
        "wet",
        "kind",
    ]


@pytest.mark.parametrize(
    "text", ['text\nfirst one\n""\ntext\n', '{"text":"first one"}\n{"text":null}\n{"text":"text"}']
)
def test_a_single_column_keeps_every_row(text, tmp_path):
    (path := tmp_path / ("a.jsonl" if "{" in text else "a.csv")).write_text(text)
    assert read_table(path)["text"].tolist() == ["first one", "", "text"]


def test_a_frame_keeps_its_empty_rows_and_takes_any_object():
    mixed = [1.0, None, Decimal("2.5"), [1], datetime.date(2024, 1, 31)]
    frame = pd.DataFrame({0: mixed, "n": pd.array([1, None, 3, 4, 5]), "f": [1e10, None, 2, 3, 4]})
    table = from_frame(frame, "The frame", ["N"])
    assert table.to_dict("list") == {
        "0": ["1", "", "2.5", "[…]", "2024-01-31"],
        "n": ["1", "", "3", "4", "5"],
        "f": ["10000000000", "", "2", "3", "4"],
    }
    assert (table.index.tolist(), table.attrs["path"]) == ([1, 2, 3, 4, 5], "The frame")


def test_lines_of_json_may_differ_in_their_keys(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CELLS_PER_CHUNK", 2)
    lines = '{"a": 1, "b": NaN}\n\n{"b": [1], "a": 12345678901234567890}\r\n{"c": {"d": 1}}\n'
    (path := tmp_path / "a.ndjson").write_text(lines)
    table = read_table(path)
    assert table.index.tolist() == [1, 3, 4]
    assert table.to_numpy().tolist() == [
        ["1", "", ""], ["12345678901234567890", "[…]", ""], ["", "", "[…]"],
    ]  # fmt: skip


def test_parquet_of_other_writers(tmp_path):
    columns = {"a.b": [b"x", None], "v": [[1], [2]], "raw": [b"\xff", b"\0"], "no": [None, None]}
    pq.write_table(pa.table(columns), path := tmp_path / "a.parquet", row_group_size=1)
    assert read_table(path).iloc[0].tolist() == ["x", "[…]", "[…]", ""]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "old" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_is_read_from_its_one_sheet_of_data(tmp_path):
    rows = [[], [None, "Survey"], [], [None, "x", "label"], [None, 1, "a"], [], [None, 2.5, "b"]]
    path = workbook(tmp_path / "a.xlsx", notes=[["By Ann"]], data=rows, old=rows)
    table = read_table(path, optional=["label"])
    assert table.to_dict("index") == {5: {"x": "1", "label": "a"}, 7: {"x": "2.5", "label": "b"}}
    with pytest.raises(BadInput, match="the sheets 'train', 'test'"):
        read_table(workbook(path, train=rows, test=rows), ["label"])


def test_long_texts_are_read_whole(tmp_path):
    texts = ["word, " * 40_000 + "end", "two\nlines of text", *["the file; or not"] * 3, "image"]
    pd.DataFrame({"Message": [*texts, "Total"]}).to_csv(path := tmp_path / "a.csv", index=False)
    assert read_table(path, optional=["image"])["message"].tolist() == [*texts, "Total"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"how do I pay\nwhere is my card\n", "starts with 'how do I pay'. Add a header"),
        ("a.csv", b"Thanks!\nwhere is my card\n", "Add a header"),
        ("a.csv.gz", b"a,b\n1,2\n", "cannot be unpacked"),
        ("a.csv.gz", gzip.compress(b"a,b\n1,2\n", mtime=0)[:-9], "cannot be unpacked"),
        ("a.jsonl", b'{"a": 1}\n{"a": }\n', r"line 2 is not a JSON object \(Expecting value"),
        ("a.jsonl", b'[{"a": 1}]', "line 1 is not a JSON object"),
        ("a.jsonl", b'{"a": 1, "A": 2}', "more than one column named 'a'"),
        ("a.jsonl", b"".join(b'{"%d": 1}\n' % x for x in range(2000)), "too few keys in common"),
        ("a.jsonl", b"\n", "is empty"),
        ("a.parquet", b"a,b\n1,2\n", "not a Parquet file"),
        ("a.xlsx", b"a,b\n1,2\n", "not an Excel workbook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_are_named(name, content, message, tmp_path):
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(BadInput, match=message):
        read_table(path)


@pytest.mark.parametrize("suffix", ["csv.gz", "jsonl.gz", "parquet", "xlsx"])
def test_the_limit_is_on_the_unpacked_size(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 50_000)
    texts = ["a" * 1000 + str(row * (suffix == "xlsx")) for row in range(100)]
    with pytest.raises(BadInput, match="larger than the limit"):
        saved(pd.DataFrame({"text": texts}), suffix, tmp_path)
    assert (tmp_path / f"table.{suffix}").stat().st_size < 10_000


def test_a_stray_cell_far_away_does_not_fill_the_memory(tmp_path):
    with zipfile.ZipFile(workbook(tmp_path / "a.xlsx", data=[["x"], [1]])) as book:
        members = {name: book.read(name) for name in book.namelist()}
    with zipfile.ZipFile(path := tmp_path / "b.xlsx", "w") as book:
        for name, content in members.items():
            book.writestr(name, content.replace(b'r="A2"', b'r="XFD9000"'))
    with pytest.raises(BadInput, match="reaches to XFD9000"):
        read_table(path)


def test_a_table_is_named_without_its_suffixes():
    assert [stem(Path(x)) for x in ("x.CSV.gz", "x.v2.parquet", "x.npz")] == ["x", "x.v2", "x"]
    assert is_table(Path("x.Xlsx")) and not is_table(Path("x.tar.gz"))
