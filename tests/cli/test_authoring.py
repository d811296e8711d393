from pathlib import Path

import pytest
import uqbench.methods
from typer.testing import CliRunner

from uqbench import load_run
from uqbench.cli import app
from uqbench.jobs.checks import CHECKS
from uqbench.plugins.registry import load_registry


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*arguments):
    return CliRunner().invoke(app, arguments)


@pytest.mark.parametrize("flags", [[], pytest.param(["--trained"], marks=pytest.mark.slow)])
def test_a_new_method_passes_the_checks_and_leaves_the_cache_alone(flags, cache):
    assert "uqbench check scaffolded.py" in command("new", "scaffolded", *flags).output
    result = command("check", "scaffolded.py")
    assert result.exit_code == 0, result.output
    assert result.output.count("  ok  ") == len(CHECKS)
    assert not cache.exists()


def test_new_never_overwrites_a_file(write):
    mine = write("scaffolded.py", "mine")
    result = command("new", "scaffolded")
    assert result.exit_code == 2 and "exists" in result.output
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("name", ["KNN", "../up", "a b", 'a"b', "3d", "", "a@b", "a" * 300])
def test_a_taken_or_impossible_name_is_refused(name, tmp_path):
    assert command("new", name).exit_code == 2
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("math", "math_method.py"),
        ("torch", "torch_method.py"),
        ("model", "model.py"),
        ("GEN++v1.2", "gen_v1_2.py"),
    ],
)
def test_an_awkward_name_gives_a_plugin_that_loads_and_hides_no_module(name, file):
    assert command("new", name, "--trained").exit_code == 0
    assert load_registry([file]).from_files == [name]


def test_only_the_methods_folder_that_uqbench_reads_is_written_to(tmp_path, monkeypatch):
    load_registry()
    Path("methods").mkdir()
    assert "--plugin first.py" in command("new", "first").output
    monkeypatch.setattr(uqbench.methods, "__path__", [str(tmp_path / "methods")])
    assert "--methods softmax,second" in command("new", "second").output
    assert Path("first.py").exists() and Path("methods/second.py").exists()


def test_a_failed_check_exits_with_1_and_shows_the_line(write):
    command("new", "slip")
    write("slip.py", Path("slip.py").read_text().replace("train.labels", "train.label"))
    result = command("check", "slip.py")
    assert result.exit_code == 1
    assert "FAILED  trains and fits" in result.output and 'slip.py", line' in result.output
    assert "fitted.py" not in result.output


def test_a_file_that_fails_at_import_exits_with_1(write):
    write("slip.py", "import no_such_module")
    result = command("check", "slip.py")
    assert result.exit_code == 1 and "no_such_module" in result.output


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("enrgy", "Did you mean 'energy'"),
        ("missing.py", "not a Python file that exists"),
        ("empty.py", "defines no method"),
        ("energy@duq", "makes no sense"),
    ],
)
def test_a_bad_target_exits_with_2(write, target, cause):
    write("empty.py", "")
    result = command("check", target)
    assert result.exit_code == 2 and cause in result.output


@pytest.mark.slow
def test_in_a_run_a_faulty_method_fails_alone_and_leaves_its_traceback(write):
    command("new", "slip")
    write("slip.py", Path("slip.py").read_text().replace("train.labels", "train.label"))
    flags = "--train digits --epochs 1 --methods softmax --plugin slip.py --out run"
    assert command("run", *flags.split()).exit_code == 1
    assert set(load_run("run").results["method"]) == {"softmax"}
    assert any('slip.py", line' in log.read_text() for log in Path("run/logs").iterdir())
