"""The command that checks a GPU: its order, its time limit and its going on."""

import os
import time
from pathlib import Path

import pytest
import torch
import typer
from uqbench.benchmarks.gpu import __main__ as command
from uqbench.benchmarks.gpu import deadline, steps
from uqbench.benchmarks.gpu.deadline import Deadline, OutOfTime

TESTS = """
import pathlib, pytest
pytestmark = pytest.mark.gpu

@pytest.mark.parametrize("name", ["sound", "broken", "skipped"])
def test_it(name):
    with open("ran", "a") as file:
        print(name, file=file)
    if name == "skipped":
        pytest.skip()
    assert name == "sound" or pathlib.Path("mended").exists()
"""


def test_steps_go_on_where_they_stopped_and_none_follows_a_failure(tmp_path):
    ran, endings = [], [OutOfTime(), steps.Failed("It broke.")]

    def step(name):
        ran.append(name)
        if name == "b" and endings:
            raise endings.pop(0)
        return f"{name} is done."

    work = {name: lambda name=name: step(name) for name in "abc"}
    calls = [command.in_order(work, tmp_path) for _ in range(4)]
    assert [code for code, _ in calls] == [3, 1, 0, 0] and ran == [*"abbbc"]
    assert calls[1][1] == [
        "## a\n\na is done.",
        "## b\n\n**Failed.** It broke.",
        "## c\n\nNot started.",
    ]


def test_a_deadline_ends_a_command_and_its_children(tmp_path, monkeypatch):
    monkeypatch.setattr(deadline, "GRACE_SECONDS", 0.2)
    stubborn = (
        "import os, signal, sys, time; signal.signal(signal.SIGINT, signal.SIG_IGN)\n"
        "if not os.fork(): open(sys.argv[1], 'w').write(str(os.getpid()))\n"
        "time.sleep(600)"
    )
    limit = Deadline(1.5, {})
    for _ in range(2):
        with pytest.raises(OutOfTime):
            limit.python("-Sc", stubborn, tmp_path / "child")
    time.sleep(0.2)
    status = Path("/proc", (tmp_path / "child").read_text(), "status")
    assert not status.exists() or "zombie" in status.read_text()


@pytest.mark.slow
def test_only_failed_tests_run_again(write, tmp_path, monkeypatch):
    write("tests/gpu/test_some.py", TESTS)
    monkeypatch.chdir(tmp_path)
    for name in [each for each in os.environ if each.startswith("PYTEST_")]:
        monkeypatch.delenv(name)
    own = steps.Steps(Deadline(600, {}), tmp_path, tmp_path, rehearsal=True)
    with pytest.raises(steps.Failed, match=r"Failed: `.*test_it\[broken\]`"):
        own.tests()
    write("mended", "")
    assert "2 passed" in own.tests() and "1 skipped" in own.tests()
    assert sorted(Path("ran").read_text().split()) == ["broken", "broken", "skipped", "sound"]


@pytest.mark.parametrize(("at_the_top", "words"), [(True, "no CUDA device"), (False, "a clone")])
def test_it_says_at_once_what_is_missing(tmp_path, monkeypatch, capsys, at_the_top, words):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.chdir(Path(__file__).parents[2] if at_the_top else tmp_path)
    with pytest.raises(typer.Exit) as ending:
        command.main(out=tmp_path / "out")
    assert ending.value.exit_code == 2 and words in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
