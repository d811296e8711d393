"""Real processes, stopped at awkward moments."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from uqbench import load_run
from uqbench.cli import app

pytestmark = [
    pytest.mark.slow(seconds=140),
    pytest.mark.skipif(sys.platform != "linux", reason="forks"),
]

SUITE = """
    methods = ["softmax", "mahalanobis", "duq"]
    [benchmarks.digits]
    train = "digits"
    epochs = 8
    backbone = "mlp"
    recipe = {crop_padding = 1, flip = true}
"""


def alive(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().rpartition(")")[2].split()[0] != "Z"


def test_killed_at_many_points_a_run_ends_with_the_same_bits(write, cache, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    run = ["run", str(write("suite.toml", SUITE)), "--out"]
    killing = [sys.executable, Path(__file__).with_name("killing.py"), *run, tmp_path / "killed"]
    done = subprocess.run(killing, capture_output=True, text=True, check=True)
    kills = [line.split() for line in done.stdout.splitlines()]
    assert len(kills) >= 20, done.stderr
    assert {phase for phase, _, _ in kills} == {"jobs", "report"}
    assert {event for _, event, _ in kills} == {"write", "step"}
    assert {name for _, _, name in kills} == {"SIGKILL", "SIGTERM", "SIGINT"}
    assert "resuming at step" in done.stderr and "Traceback" not in done.stderr

    command = [sys.executable, "-m", "uqbench", *run]
    subprocess.run([*command, tmp_path / "killed"], check=True, capture_output=True)
    monkeypatch.setenv("UQBENCH_CACHE", str(tmp_path / "fresh"))
    subprocess.run([*command, tmp_path / "whole"], check=True, capture_output=True)
    killed, whole = load_run(tmp_path / "killed"), load_run(tmp_path / "whole")
    assert killed.samples.equals(whole.samples) and killed.curves.equals(whole.curves)


def test_workers_die_with_their_parent_and_the_run_resumes(processes, serial_scores):
    processes.hold()
    for stop, status in [(signal.SIGKILL, -9), (signal.SIGINT, 130)]:
        run = processes.start("--workers", "2")
        worker = processes.held_pid()
        assert worker != run.pid
        os.killpg(run.pid, stop) if stop == signal.SIGINT else run.send_signal(stop)
        assert run.wait() == status
        processes.until(lambda worker=worker: not alive(worker))
        assert "Traceback" not in run.log()
    processes.release()
    assert processes.start("--workers", "2").wait() == 0
    assert [step for step, _ in processes.steps()].count("0") == 1
    assert processes.scores() == serial_scores


def test_a_job_killed_for_memory_fails_alone(processes):
    processes.hold()
    run = processes.start("--workers", "1")
    os.kill(processes.held_pid(), signal.SIGKILL)
    assert run.wait() == 1
    result = load_run(processes.folder / "out")
    assert set(result.results["method"]) == {"softmax"}
    assert [(p.method, "lack of memory" in p.reason) for p in result.record.problems] == [
        ("held", True)
    ]


def test_two_runs_share_one_training_but_not_one_folder(processes, monkeypatch):
    processes.hold()
    first = processes.start()
    processes.held_pid()
    monkeypatch.chdir(processes.folder)
    same_folder = CliRunner().invoke(
        app, ["run", "held.toml", "--plugin", "held.py", "--out", "out"]
    )
    assert same_folder.exit_code == 2 and "Another uqbench process" in same_folder.stderr
    second = processes.start(out="other")
    processes.until(lambda: "waiting for another process" in second.log())
    processes.release()
    assert (first.wait(), second.wait()) == (0, 0)
    steps = [step for step, _ in processes.steps()]
    assert len(steps) == len(set(steps))
    assert processes.scores() == processes.scores("other")
