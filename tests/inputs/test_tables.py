import subprocess
import sys

import pytest

from uqbench.inputs.tables import limits, numbers, read_table
from uqbench.messages.errors import BadInput


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, *required):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, required)

    return write_and_read


FORMS = {
    "plain": "id,score\n007,0.5\nNA,-1234.25\n",
    "windows": "\ufeffid,score\r\n007,0.5\r\nNA,-1234.25",
    "old mac": "id,score\r007,0.5\rNA,-1234.25\r",
    "semicolons": "id;score\n007;0,5\nNA;-1234,25\n",
    "separator line": "sep=;\nid;score\n007;0,5\nNA;-1.234,25\n",
    "tabs": "id\tscore\n007\t0,5\nNA\t−1\u202f234,25\n",
    "quoted": '"id","score"\n"007","50%"\n"NA","-1,234.25"\n',
    "spaces and case": ' ID , Score\n007 , 5E-1\n "NA", -1234.25 \n',
    "empty rows and columns": "\n,,,\n,id,score,\n,007,.5,\n,,,\n\n,NA,-1234.25,\n,,,\n",
    "titles": "Scores; May,\nBy Ann\n\nid,score\n007,0.5\nNA,-1234.25\n",
    "row numbers": ",id,score\n0,007,0.5\n1,NA,-1234.25\n",
    "joined files": "id,score\n007,0.5\nid,score\nNA,-1234.25\n",
}


@pytest.mark.parametrize("required", [(), ("id", "score")])
@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_give_the_same_table(read, form, required):
    table = read(FORMS[form], *required)
    assert list(table.columns) == ["id", "score"]
    assert table["id"].tolist() == ["007", "NA"]
    assert numbers(table, ["score"]).tolist() == [[0.5], [-1234.25]]


def test_a_title_as_wide_as_the_table_is_told_by_the_names(read):
    assert read("Exported,today\npath,label\na,b\n", "path").to_numpy().tolist() == [["a", "b"]]


def test_the_index_holds_line_numbers(read):
    assert read('title\n\na,b\n"x\ny",1\n\nz,2\n').index.tolist() == [4, 7]


def test_marked_formulas_are_restored(read):
    assert read("id\n'=1+1\n'tis\n")["id"].tolist() == ["=1+1", "'tis"]


def test_chunks_join_in_order(read, monkeypatch):
    monkeypatch.setattr(limits, "CELLS_PER_CHUNK", 4)
    table = read(";a;;b\n" + "".join(f"0;{row};;{row},5\n" for row in range(9)))
    assert numbers(table, ["a", "b"]).tolist() == [[row, row + 0.5] for row in range(9)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,c\n1,2\n", "no column 'b'. Its columns are 'a', 'c'"),
        ("0.5,0.25\n1.5,2.5\n", "Add a header"),
        ("a,b,B\n1,2,3\n", "more than one column named 'b'"),
        ("a,b\n1,2\n1,2,5\n", "line 3: '5' is in a column that has no name"),
        ('a,b\n1,"2\n3,4\n', "line 2: a quotation mark"),
        ("a,b\né,1\n".encode("cp1252"), "CSV UTF-8"),
        ("a,b\n1,2\n".encode("utf-16-le"), "CSV UTF-8"),
        ("a,b\n1,2\n\n3,high\n", "line 4: 'high' in the column 'b'"),
        ("a,b\n1,2\nTotal,2\n", "line 3: 'Total' looks like a summary"),
        ("a,b\n1,NaN\n", "line 2: 'NaN'"),
        ("a,b\n1,2\n3\n", "line 3: the column 'b' is empty"),
        ("a;b\n1;1,234\n", "'1,234' .line 2, column 'b'. may mark decimals or thousands"),
        ("a;b\n0.5;0,5\n", "mixes decimal marks"),
    ],
)
def test_faults_are_named(read, content, message):
    with pytest.raises(BadInput, match=message):
        numbers(read(content, "a", "b"), ["a", "b"])


def test_a_file_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 4)
    with pytest.raises(BadInput, match="limit"):
        read("a,b\n1,2\n")


def test_reading_tables_does_not_import_torch():
    code = "import sys, uqbench.inputs.tables; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
