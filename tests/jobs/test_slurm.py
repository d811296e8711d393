"""Against a real Slurm."""

import subprocess

import pytest

from uqbench import load_run

pytestmark = [pytest.mark.slow(seconds=100), pytest.mark.usefixtures("slurm")]


def queue(fields, states="pending,running"):
    command = ["squeue", "--noheader", "--array", f"--states={states}", f"--format={fields}"]
    return subprocess.check_output(command, text=True).splitlines()


def test_jobs_outlive_their_submitter_a_time_limit_and_pre_emption(processes, serial_scores):
    with (processes.folder / "held.toml").open("a") as suite:
        suite.write("[slurm]\nsetup = ['export FROM_SETUP=yes']\ntime = '0:30:00'\narray_limit = 1")
    flags = ["--slurm", "--sbatch", "comment=two words"]
    earlier = len(queue("%i", "all"))
    processes.hold()
    first = processes.start(*flags)
    processes.held_pid()
    (job,) = queue("%i")
    assert queue("%l %k") == ["30:00 two words"]
    assert "ArrayTaskThrottle=1" in subprocess.getoutput(f"scontrol show job {job}")

    first.kill()
    first.wait()
    second = processes.start(*flags)
    processes.until(lambda: "Picked up 1 live" in second.log())
    # What Slurm sends shortly before a time limit, and what it does to pre-empt.
    for interruption in (["scancel", "--signal=USR2"], ["scontrol", "requeue"]):
        subprocess.run([*interruption, job], check=True)
        processes.held_pid()
    processes.release()

    assert second.wait() == 0, second.log()
    assert len(queue("%i", "all")) - earlier == 4  # two trainings and two scorings, each once
    assert [step for step, _ in processes.steps()].count("0") == 1
    assert {setup for _, setup in processes.steps()} == {"yes"}
    assert processes.scores() == serial_scores


def test_a_cancelled_job_is_noticed_without_sacct(processes):
    assert subprocess.run(["sacct"], capture_output=True).returncode != 0
    processes.hold()
    run = processes.start("--slurm", "--methods", "held")
    processes.held_pid()
    subprocess.run(["scancel", *queue("%i")], check=True)
    assert run.wait() == 1
    (problem,) = load_run(processes.folder / "out").record.problems
    assert problem.method == "held" and "CANCELLED" in problem.reason


def test_rounds_of_labelling_are_a_job_for_each_method(processes):
    earlier = len(queue("%i", "all"))
    run = processes.start("--slurm", "--methods", "margin", "--active", "8,8,2", "--max-steps", "5")
    assert run.wait() == 0, run.log()
    assert len(queue("%i", "all")) - earlier == 3  # with random, and the plugin
    assert load_run(processes.folder / "out").active["labels"].tolist() == [8, 16, 24] * 3


def test_an_option_that_sbatch_refuses_is_bad_input(processes):
    run = processes.start("--slurm", "--sbatch", "partition=nowhere")
    assert run.wait() == 2
    assert "nowhere" in run.log() and "Traceback" not in run.log()
