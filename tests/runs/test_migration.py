"""Folders as earlier releases stored them. Never write the fixtures again."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from uqbench.benchmarks.speed.report_scale import synthetic_run

from uqbench.cli.reports import report
from uqbench.messages.errors import BadInput
from uqbench.runs.folder import load_run, read_record
from uqbench.runs.merging import merge
from uqbench.runs.record import FORMAT_VERSION
from uqbench.runs.run import COLUMNS

HERE = Path(__file__).parent


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(HERE / "format-1", tmp_path / "old")


def edit(folder, **provenance):
    record = json.loads((folder / "run.json").read_bytes())
    record["provenance"][0] |= provenance
    (folder / "run.json").write_text(json.dumps(record))


@pytest.mark.parametrize("name", sorted(path.name for path in HERE.glob("format-*")))
def test_a_stored_folder_is_reported_again_and_keeps_its_numbers(tmp_path, name):
    folder = shutil.copytree(HERE / name, tmp_path / name)
    tables = ("results", "estimates", "differences")
    before = {table: pd.read_parquet(folder / f"details/{table}.parquet") for table in tables}
    report([folder])
    for table, rows in before.items():
        after = pd.read_parquet(folder / f"details/{table}.parquet")
        keys = list(rows.select_dtypes(exclude="float"))
        pd.testing.assert_frame_equal(rows[keys].merge(after, "left")[list(rows)], rows, rtol=1e-9)
    run = load_run(folder)
    assert read_record(folder).format == FORMAT_VERSION
    assert "nll" in set(run.intervals["metric"])
    assert run.features["distance"].tolist() == [0.1, 2]
    page = (folder / "report.md").read_text(encoding="utf-8")
    assert "AUROC against noise" in page and "A paper" in page


def test_format_1_gains_the_later_metrics_from_its_scores(old):
    found, fresh = load_run(old), synthetic_run({"a": 1}, [0, 1], 8)
    for table in ("results", "intervals"):
        rows = [getattr(run, table).query("method == 'a' and ood != ''") for run in (found, fresh)]
        assert "fpr95_openood" in set(rows[0]["metric"])
        pd.testing.assert_frame_equal(*(each.reset_index(drop=True) for each in rows))
        wanted = "method == 'a' and metric in ['error_auroc', 'augrc']"
        rows = [getattr(run, table).query(wanted).reset_index(drop=True) for run in (found, fresh)]
        assert "augrc" in set(rows[0]["metric"])
        pd.testing.assert_frame_equal(*rows)
    assert found.leaders["could_be_best"].any()


def test_format_1_opens_whole_once_there_are_more_tables_and_columns(old, monkeypatch):
    monkeypatch.setitem(COLUMNS, "later", ["benchmark", "value"])
    monkeypatch.setitem(COLUMNS, "samples", [*COLUMNS["samples"], "later"])
    monkeypatch.setattr("uqbench.runs.folder.Run", lambda _, **tables: SimpleNamespace(**tables))
    monkeypatch.setattr("uqbench.runs.folder.migrate_run", lambda run: None)
    tables = vars(load_run(old))
    assert tables["later"].shape == (0, 2)
    assert tables["samples"]["later"].isna().tolist() == [True] * 64


def test_a_table_that_format_1_had_is_still_missed(old):
    (old / "details/losses.parquet").unlink()
    with pytest.raises(BadInput, match=r"losses\.parquet"):
        load_run(old)


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ("--plugin 'my dir/a=b.py' --plugin=c.py --out x", ["a=b.py", "c.py"]),
        (r"--plugin 'C:\work\a.py'", ["a.py"]),
        ("--out 'unclosed", []),
    ],
)
def test_plugins_are_read_from_the_command(old, flags, names):
    edit(old, command=f"uqbench run quick {flags}")
    assert read_record(old).provenance[0].plugins == names


def test_format_1_merges_with_a_new_run_of_edited_code(old):
    earlier = load_run(old)
    new = synthetic_run({"a": 1}, [1, 2], 8)
    new.record.benchmarks["toy"].methods["a"].source = "edited"
    run = merge({old: earlier, Path("new"): new})
    assert run.results.groupby("method")["seed"].nunique().to_dict() == {"a": 3, "b": 2}
    assert run.record.problems == []
