"""Several workers on one GPU."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest
import torch

from uqbench.experiment.experiment import Experiment
from uqbench.experiment.schema import read_suite
from uqbench.jobs import sharing
from uqbench.jobs.executors import Workers
from uqbench.jobs.job import Outcome
from uqbench.jobs.placement import Placement
from uqbench.jobs.plan import Plan
from uqbench.report.tables import _cost as cost_table
from uqbench.report.view import View
from uqbench.training.devices import ThisProcess

SUITE = """
methods = ["softmax"]
seeds = {seeds}
[benchmarks.digits]
train = "digits"
ood = ["photo-patches"]
backbone = "{backbone}"
recipe.batch_size = {batch}
"""


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, 4),
        ({"gpus": 2}, 8),
        ({"seeds": 1}, 1),
        ({"seeds": 3}, 3),
        ({"threads": 4}, 2),
        ({"gpu": 6}, 2),
        ({"host": 8}, 1),
        ({"batch": 2_000_000}, 1),
        ({"workers": 1}, 1),
        ({"frozen": 64}, 1),
    ],
    ids=str,
)
def test_as_many_share_a_gpu_as_jobs_cores_and_memory_allow(
    write, tmp_path, cache, monkeypatch, changes, expected
):
    known = {"gpus": 1, "seeds": 8, "threads": 16, "gpu": 80, "host": 128, "batch": 128} | changes
    suite = read_suite(write("suite.toml", SUITE.format(backbone="small-cnn", **known)))
    plan = Plan(Experiment("test", suite, tmp_path), torch.device("cpu"), None)
    source = plan.benchmarks["digits"].source
    source.architecture = source.architecture.model_copy(
        update={"frozen_width": known.get("frozen")}
    )
    properties = SimpleNamespace(total_memory=known["gpu"] * 10**9)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: known["gpus"])
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties)
    monkeypatch.setattr(torch, "get_num_threads", lambda: known["threads"])
    monkeypatch.setattr(sharing, "_host_bytes", lambda: known["host"] * 10**9)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    workers = Placement(workers=known.get("workers")).filled(plan).executor(plan)
    assert len(workers.devices) == expected and len({*workers.devices}) == known["gpus"]
    assert workers.threads == (known["threads"] // expected if expected > 1 else None)


@pytest.mark.parametrize(
    ("device", "failure", "retried"),
    [
        ("cuda:0", "OutOfMemoryError: CUDA out of memory.", True),
        ("cuda:0", "RuntimeError: CUDA error: CUDA-capable device(s) is/are busy", True),
        ("cuda:0", "KeyError: 'mine'", False),
        ("cpu", "MemoryError:", False),
    ],
)
@pytest.mark.parametrize("fits_alone", [True, False])
def test_a_job_that_is_crowded_out_runs_again_alone(device, failure, retried, fits_alone):
    class Crowded(Workers):
        def _submit(self, job, worker):
            self.pools[worker] = SimpleNamespace(shutdown=lambda: None, _processes={})
            fails = job == "large" and (len(self.devices) > 1 or not fits_alone)
            (future := Future()).set_result(Outcome(failure=failure if fails else None))
            return future

    jobs, workers = ["first", "large", "third", "fourth", "fifth"], Crowded([device] * 2)
    ended = [*workers.run(jobs)]
    assert sorted(job for job, _ in ended) == sorted(jobs)
    assert [job for job, x in ended if x.failure] == ([] if retried and fits_alone else ["large"])
    assert len(workers.devices) == (1 if retried else 2)


def test_times_from_a_shared_gpu_are_marked_also_in_a_later_run(bench, cache, monkeypatch):
    def marked(method):
        text = SUITE.format(seeds=1, backbone="mlp", batch=64).replace("softmax", method)
        return (
            "Workers shared a GPU" in cost_table(View(bench(text, max_steps=3), "digits")).caption
        )

    with monkeypatch.context() as patch:
        patch.setattr(ThisProcess, "shares_a_gpu", True)
        assert marked("softmax")
    assert marked("energy") and not marked("duq")
