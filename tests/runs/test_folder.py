import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from uqbench.benchmarks.speed.report_scale import synthetic_run

from uqbench.messages.errors import BadInput
from uqbench.report import publish
from uqbench.runs.folder import claim, load_run
from uqbench.runs.layout import LOCK, slug
from uqbench.runs.run import COLUMNS


def small(separation=1, benchmark="toy"):
    return synthetic_run({"=1+1": separation, "NA": 2}, [0, 1], 30, benchmark=benchmark)


def save(run, folder):
    with claim(folder):
        publish(run, folder)


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != LOCK]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture
def folder(tmp_path):
    save(small(), tmp_path / "run")
    return tmp_path / "run"


def test_a_run_loads_as_it_was_written(folder):
    loaded, run = load_run(str(folder)), small()
    for table in [*COLUMNS, "intervals", "comparisons"]:
        found, expected = getattr(loaded, table), getattr(run, table)
        assert list(found.columns) == list(expected.columns)
        assert repr(found.to_numpy().tolist()) == repr(expected.to_numpy().tolist())  # NaN too


def test_the_fixed_files_have_their_fixed_columns(folder):
    headers = {
        "results.csv": "benchmark,method,seed,ood,metric,value",
        "intervals.csv": "benchmark,method,ood,metric,mean,low,high",
        "leaders.csv": "benchmark,ood,metric,method,could_be_best",
        "comparisons.csv": "benchmark,ood,metric,method,other,difference,low,high,significant",
    }
    for name, header in headers.items():
        assert (folder / name).read_text().splitlines()[0] == header
    assert " ".join(pd.read_parquet(folder / "samples.parquet").columns) == (
        "benchmark method seed dataset is_ood index id label prediction confidence uncertainty "
        "aleatoric epistemic"
    )


@pytest.mark.parametrize("name", ["samples.parquet", "details/results.parquet"])
def test_a_damaged_or_missing_table_is_named_and_a_rerun_restores_it(folder, name):
    before = contents(folder)
    for damaged in (before[name][:-20], before[name][:50] + b"?" + before[name][51:], None):
        (folder / name).write_bytes(damaged) if damaged else (folder / name).unlink()
        with pytest.raises(BadInput, match=Path(name).name):
            load_run(folder)
    save(small(), folder)
    assert contents(folder) == before


def test_an_edited_csv_changes_no_loaded_number(folder):
    (folder / "results.csv").write_text("benchmark;method\n")
    assert load_run(folder).results["value"].tolist() == small().results["value"].tolist()


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (None, "no run.json"),
        ('{"format": 1, "na', "is damaged"),
        ("[]", "names no format"),
        ('{"format": 99}', "Upgrade"),
        ('{"format": 1}', "damaged at name"),
    ],
)
def test_what_is_no_run_is_refused(tmp_path, record, message):
    if record:
        (tmp_path / "run.json").write_text(record)
    with pytest.raises(BadInput, match=message):
        load_run(tmp_path)


@pytest.mark.slow
def test_a_kill_at_any_step_leaves_the_old_run_or_the_new(folder, tmp_path, monkeypatch):
    new = small(3, "other")
    save(new, tmp_path / "new")
    whole = {"toy": contents(folder), "other": contents(tmp_path / "new")}
    left = []

    def after_copying(step):
        def copy_then_step(*arguments, **options):
            left.append(shutil.copytree(folder, tmp_path / f"killed-{len(left)}"))
            return step(*arguments, **options)

        return copy_then_step

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink", "fsync"):
            patch.setattr(os, name, after_copying(getattr(os, name)))
        publish(new, folder)
    seen = []
    for killed in [*left[::4], left[-1]]:
        run = load_run(killed)
        (name,) = run.record.benchmarks
        assert set(run.samples["benchmark"]) == set(run.intervals["benchmark"]) == {name}
        with claim(killed):
            assert contents(killed) == whole[name]
        seen.append(name)
    assert seen.count("toy") > 3 and seen.count("other") > 3


def test_a_full_disk_leaves_the_earlier_report_whole(folder, monkeypatch):
    before, room = contents(folder), iter(range(12))

    def fsync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(BadInput, match="No space left"):
        save(small(3), folder)
    assert contents(folder) == before


def test_only_stale_files_of_its_own_are_removed(folder, tmp_path):
    theirs = [folder / "notes.txt", folder / "tables/mine.csv", folder / "tables/toy-cost.tex"]
    for path in [*theirs, tmp_path / "outside.txt"]:
        path.write_bytes((folder / "report.md").read_bytes())
    record = json.loads((folder / "run.json").read_bytes())
    record["files"]["../outside.txt"] = record["files"]["report.md"]
    (folder / "run.json").write_text(json.dumps(record))
    save(small(benchmark="other"), folder)
    assert all(path.exists() for path in [*theirs, tmp_path / "outside.txt"])
    assert [path.name for path in folder.glob("tables/toy-*")] == ["toy-cost.tex"]


@pytest.mark.parametrize("name", ["results.csv", "run.json", "details/maps.parquet", "tables"])
def test_someone_elses_file_is_refused_before_any_work(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(BadInput, match=name), claim(tmp_path):
        pytest.fail("the run started")
    assert contents(tmp_path) == {name: b"mine"}


@pytest.mark.parametrize("name", ["report.md", "tables/toy-cost.csv"])
def test_a_file_that_appears_during_the_run_is_not_overwritten(tmp_path, name):
    with claim(tmp_path), pytest.raises(BadInput, match=name):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
        publish(small(), tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


@pytest.mark.slow
def test_a_live_process_holds_the_folder_and_a_dead_one_does_not(tmp_path):
    code = (
        "import pathlib, sys, uqbench.report.terminal, uqbench.runs.folder as folder\n"
        "with folder.claim(pathlib.Path(sys.argv[1])): print('torch' in sys.modules); input()"
    )
    command = [sys.executable, "-u", "-c", code, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline().strip() == b"False"
        with pytest.raises(BadInput, match="Another uqbench process"), claim(tmp_path):
            pass
        holder.kill()
    save(small(), tmp_path)


def test_benchmarks_get_distinct_plain_file_names():
    slugs = [slug(name) for name in ("fashion", "Fashion", "a/b", "a b", "..", "数字", "")]
    assert slugs[0] == "fashion" and len(set(slugs)) == len(slugs)
    assert all(each.isascii() and each.replace("-", "").isalnum() for each in slugs)
