import pytest
import torch

from uqbench.jobs.placement import Placement, slurm_settings


@pytest.fixture
def three_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)


@pytest.mark.parametrize(
    ("device", "workers", "expected"),
    [
        (None, None, ["cuda:0", "cuda:1", "cuda:2"]),
        (None, 4, ["cuda:0", "cuda:1", "cuda:2", "cuda:0"]),
        ("cuda:1", None, ["cuda:1"]),
        ("cpu", None, ["cpu"]),
    ],
)
def test_there_is_one_worker_per_gpu_or_one_on_a_cpu(three_gpus, device, workers, expected):
    assert Placement(device, workers).worker_devices == expected


def test_mps_is_never_chosen_unasked(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert Placement().device.type == "cpu"


@pytest.mark.parametrize(
    ("options", "device"),
    [
        (["gres=gpu:a100:1"], "cuda"),
        (["--gpus=1"], "cuda"),
        ([], "cpu"),
        (["tres-per-task=gres/gpu:1"], "cuda"),
        (["tres-per-task=cpu=2"], "cpu"),
    ],
)
def test_on_slurm_the_request_decides_the_device(options, device):
    assert Placement(slurm=slurm_settings({}, options, [], None)).device.type == device


def test_flags_override_the_slurm_table():
    table = {"cpus-per-task": 2, "time": 5, "requeue": False, "setup": "one"}
    settings = slurm_settings(table, ["--cpus-per-task=8", "exclusive"], ["two"], 3)
    assert settings.sbatch == {"cpus_per_task": "8", "time": 5, "exclusive": True}
    assert (settings.setup, settings.array_limit) == (["one", "two"], 3)


@pytest.mark.parametrize(
    ("partition", "nodes", "device", "gres"),
    [
        ("a100", "gpu:a100:4(S:0)\ngpu:a100:8", "cuda", "gpu:1"),
        ("all", "gpu:2\n(null)", "cpu", None),
        ("gpu", "(null)", "cuda", None),
        ("long", "(null)", "cpu", None),
    ],
)
def test_a_partition_of_gpus_asks_for_one(write, monkeypatch, partition, nodes, device, gres):
    (sinfo := write("sinfo", f"#!/bin/sh\necho '{nodes}'\n")).chmod(0o755)
    monkeypatch.setenv("PATH", str(sinfo.parent))
    placement = Placement(slurm=slurm_settings({"partition": partition}, [], [], None))
    assert placement.device.type == device and f"Device: {device}" in str(placement)
    assert device == "cpu" or placement.slurm.with_a_gpu.get("gres") == gres


def test_a_job_that_slurm_keeps_stopping_gives_up(tmp_path, monkeypatch):
    from uqbench.jobs.slurm import MAX_RESTARTS, Resumable

    monkeypatch.setenv("SLURM_RESTART_COUNT", str(MAX_RESTARTS - 1))
    assert Resumable().checkpoint("{}", tmp_path / "outcome").args == ("{}", tmp_path / "outcome")
    assert not (tmp_path / "outcome").exists()
    monkeypatch.setenv("SLURM_RESTART_COUNT", str(MAX_RESTARTS))
    assert Resumable().checkpoint("{}", tmp_path / "outcome") is None
    assert "Raise sbatch's `time`" in (tmp_path / "outcome").read_text()
