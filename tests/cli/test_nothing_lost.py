"""Runs that go wrong, or would take too long."""

import io
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from uqbench import load_run
from uqbench.cli import app, listing, main
from uqbench.jobs import job, placement
from uqbench.jobs.executors import InProcess

DIGITS = "methods = ['softmax']\n[benchmarks.d]\ntrain = 'digits'\nbackbone = 'mlp'\n"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("uqbench.report.figures.draw", lambda view: [])


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)))


def test_a_run_with_no_scores_names_the_deleted_image_and_leaves_the_report(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    for number in range(45):
        (folder := tmp_path / "photos" / "abc"[number % 3]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (8, 8), "u1")).save(folder / f"{number}.png")
    run = "run", "--train", "photos", "--methods", "softmax", "--out", "out", "--epochs"
    assert "Device: cpu." in command(*run, 1).stderr
    before = {file: file.read_bytes() for file in (tmp_path / "out").rglob("*.*")}

    class LikeAWorker(InProcess):
        def run(self, jobs):
            (tmp_path / "photos/a/3.png").unlink(missing_ok=True)
            return ((each, job.run_job(each)) for each in jobs)

    monkeypatch.setattr(placement, "InProcess", LikeAWorker)
    failed = command(*run, 2)
    assert failed.exit_code == 1
    assert "3.png was deleted" in failed.stderr and "left as it was" in failed.stderr
    assert before == {file: file.read_bytes() for file in before}


@pytest.mark.parametrize("length", [0, 200])
def test_a_truncated_record_is_called_damaged_and_its_run_is_kept_aside(write, tmp_path, length):
    run = "run", write("s.toml", DIGITS + "epochs = 1"), "--out", "out"
    command(*run)
    os.truncate("out/run.json", length)
    write("out/results.csv", "edited")
    write("out/figures/mine.png", "mine")
    assert "run.json is damaged" in command("report", "out").stderr
    again = command(*run)
    assert again.exit_code == 0 and "run.json is damaged" in again.stderr
    assert [file.read_text() for file in tmp_path.glob("out/damaged-*/results.csv")] == ["edited"]
    assert (tmp_path / "out/figures/mine.png").exists() and len(load_run("out").results)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("options.ensemble.members = 1_000_000_000", "The limit is 1,000"),
        ("options.ensemble.members = 1e9", "members"),
        ("options.ensemble.tune.members = [2, 1_000_000_000]", "The limit is 1,000"),
        ("options.mc-dropout.samples = 1_000_000_000", "samples"),
        ("ood = " + "[" * 10_000 + "]" * 10_000, "more than 32 deep"),
        ("recipe = " + "{a = " * 10_000 + "1" + "}" * 10_000, "more than 32 deep"),
        ("recipe" + ".a" * 900 + " = 1", "more than 32 deep"),
    ],
    ids=lambda value: value[:30],
)
def test_absurd_suites_are_refused_at_once(write, text, words):
    result = command("run", write("s.toml", DIGITS + text), "--dry-run")
    assert result.exit_code == 2 and words in result.stderr


def test_an_npz_whose_header_lies_is_refused():
    header = io.BytesIO()
    claim = {"descr": "<f4", "fortran_order": False, "shape": (7 * 2**20, 256)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile("lie.npz", "w") as archive:
        archive.writestr("features.npy", header.getvalue() + bytes(100))
    result = command("run", "--train", "lie.npz")
    assert result.exit_code == 2 and "claims 7,516,192,768 bytes, and it has 100" in result.stderr


def test_an_endless_training_gets_an_estimate_before_it_starts(write, monkeypatch):
    def stop(self, jobs):
        raise KeyboardInterrupt

    monkeypatch.setattr(InProcess, "run", stop)
    said = command("run", write("s.toml", DIGITS + "epochs = 1_000_000_000_000")).stderr
    assert "Training takes 11,000,000,000,000 steps" in said and " years " in said


def test_the_second_listing_is_the_same_and_needs_no_torch(cache):
    first = command("list").stdout
    code = (
        "import sys, uqbench.cli as c; c.listing.list_everything(); print('torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-X", "utf8", "-c", code], encoding="utf-8")
    assert "mahalanobis++" in first and printed == first + "False\n"


def test_a_listing_of_other_files_is_not_shown(cache, write, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(listing, "_lines", lambda registry: ["earlier"])
        command("list")
    assert command("list").stdout == "earlier\n"
    methods = sys.modules["uqbench.methods"]
    folders = [*methods.__path__, str(write("more/_shared.py", "").parent)]
    monkeypatch.setattr(methods.__spec__, "submodule_search_locations", folders)
    assert "mahalanobis++" in command("list").stdout


def test_listing_needs_no_cache_that_it_can_write_to(write, monkeypatch):
    monkeypatch.setenv("UQBENCH_CACHE", str(write("a-file", "") / "cache"))
    listed = command("list")
    assert listed.exit_code == 0 and "mahalanobis++" in listed.stdout


@pytest.mark.parametrize("own", [{}, {"OMP_WAIT_POLICY": "ACTIVE"}, {"GOMP_SPINCOUNT": "5"}])
def test_threads_sleep_while_they_wait_unless_the_user_says_otherwise(own, monkeypatch):
    monkeypatch.setattr(os, "environ", environment := dict(own))
    monkeypatch.setattr("uqbench.cli.app", lambda prog_name: None)
    main()
    assert environment == own if own else environment["OMP_WAIT_POLICY"] == "PASSIVE"
