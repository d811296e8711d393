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
    ("options", "device"), [(["gres=gpu:a100:1"], "cuda"), (["--gpus=1"], "cuda"), ([], "cpu")]
)
def test_on_slurm_the_request_decides_the_device(options, device):
    assert Placement(slurm=slurm_settings({}, options, [], None)).device.type == device


def test_flags_override_the_slurm_table():
    table = {"cpus-per-task": 2, "time": 5, "requeue": False, "setup": "one"}
    settings = slurm_settings(table, ["--cpus-per-task=8", "exclusive"], ["two"], 3)
    assert settings.sbatch == {"cpus_per_task": "8", "time": 5, "exclusive": True}
    assert (settings.setup, settings.array_limit) == (["one", "two"], 3)
