"""Where a run's jobs go: which device, and which executor."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from pydantic import ConfigDict, Field, PositiveInt

from uqbench.jobs.executors import Executor, InProcess, Workers
from uqbench.jobs.plan import Plan
from uqbench.jobs.sharing import workers_per_gpu
from uqbench.messages.errors import BadInput
from uqbench.messages.progress import say
from uqbench.messages.validation import Names, Settings, canonical_key
from uqbench.training.devices import choose_device, device_line

RESERVED_SBATCH = ("array", "output", "error", "signal", "wrap")


class SlurmSettings(Settings):
    """Any other key is an option of sbatch."""

    model_config = ConfigDict(extra="allow")

    setup: Names = Field(default_factory=list)
    array_limit: PositiveInt = 256

    @property
    def sbatch(self) -> dict[str, Any]:
        return {key: value for key, value in (self.model_extra or {}).items() if value is not False}

    @property
    def names_a_gpu(self) -> bool:
        options = self.sbatch
        resources = [options.get("tres_per_task"), options.get("gres", os.getenv("SBATCH_GRES"))]
        return "gpu" in str(resources) or any(key.startswith("gpus") for key in options)

    @cached_property
    def gpu_partition(self) -> bool:
        """Whether all its nodes have a GPU. Where Slurm lists none, its name decides."""
        if any(self._nodes_list_gpus):
            return all(self._nodes_list_gpus)
        return all("gpu" in name for name in str(self.sbatch.get("partition")).lower().split(","))

    @property
    def with_a_gpu(self) -> dict[str, Any]:
        """The options for jobs that use CUDA. Slurm hides the GPUs from a job that names none."""
        if self.names_a_gpu or not any(self._nodes_list_gpus):
            return self.sbatch
        return self.sbatch | {"gres": ",".join(filter(None, [self.sbatch.get("gres"), "gpu:1"]))}

    @cached_property
    def _nodes_list_gpus(self) -> list[bool]:
        if not ((partition := self.sbatch.get("partition")) and shutil.which("sinfo")):
            return []
        command = ["sinfo", "--noheader", "--exact", f"--partition={partition}", "--format=%G"]
        answer = subprocess.run(command, capture_output=True, text=True)
        return ["gpu" in line for line in answer.stdout.splitlines()]


def slurm_settings(
    table: dict[str, Any], sbatch: list[str], setup: list[str], array_limit: int | None
) -> SlurmSettings:
    """The suite's `[slurm]` table, with the flags on top."""
    values = {canonical_key(key): value for key, value in table.items()}
    for option in sbatch:
        key, equals, value = option.lstrip("-").partition("=")
        values[canonical_key(key)] = value if equals else True
    if array_limit:
        values["array_limit"] = array_limit
    settings = SlurmSettings.parse(values, "The Slurm settings")
    settings.setup += setup
    for key, value in settings.sbatch.items():
        if key in RESERVED_SBATCH:
            raise BadInput(f"uqbench sets sbatch's --{key} itself.")
        if not re.fullmatch(r"\w{2,}", key):
            raise BadInput(f"{key!r} is not the long name of an sbatch option, such as partition.")
        if not isinstance(value, str | int) or "\n" in str(value):
            raise BadInput(f"The sbatch option {key} takes one line of text or a whole number.")
    return settings


@dataclass(frozen=True)
class Placement:
    device_name: str | None = None
    workers: int | None = None
    threads: int | None = None
    slurm: SlurmSettings | None = None

    @property
    def device(self) -> torch.device:
        if self.slurm is None:
            return choose_device(self.device_name)
        # The submitting machine says nothing about the nodes; what the jobs ask for does.
        gpu = self.slurm.names_a_gpu or self.slurm.gpu_partition
        return choose_device(self.device_name or ("cuda" if gpu else "cpu"), here=False)

    @property
    def worker_devices(self) -> list[str]:
        devices = [str(self.device)]
        if self.device.type == "cuda" and self.device.index is None:
            devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        count = len(devices) if self.workers is None else self.workers
        return [devices[worker % len(devices)] for worker in range(count)]

    def __str__(self) -> str:
        if self.slurm is None:
            devices = self.worker_devices or [str(self.device)]
            return device_line(devices, asked=self.device_name is not None)
        line = f"Device: {self.device}, on Slurm's nodes."
        if self.device.type == "cpu" and not self.device_name:
            return f"{line} For a GPU, add --sbatch gres=gpu:1."
        return line

    @property
    def parallel(self) -> bool:
        return self.slurm is not None or len(self.worker_devices) > 1

    @property
    def job_threads(self) -> int | None:
        """None leaves it to PyTorch and OMP_NUM_THREADS."""
        if self.threads or "OMP_NUM_THREADS" in os.environ or not self.parallel:
            return self.threads
        if self.slurm is None:
            return max(1, torch.get_num_threads() // len(self.worker_devices))
        cpus = str(self.slurm.sbatch.get("cpus_per_task", ""))
        return int(cpus) if cpus.isdecimal() else None

    def filled(self, plan: Plan) -> "Placement":
        """With several workers on each GPU, if no number was asked for and the jobs allow it."""
        if self.workers is not None or self.slurm is not None or self.device.type != "cuda":
            return self
        gpus = self.worker_devices
        if (each := workers_per_gpu(plan, gpus)) > 1:
            say(f"{each} workers share each GPU. To compare times, pass --workers {len(gpus)}.")
        return replace(self, workers=each * len(gpus))

    def executor(self, plan: Plan) -> Executor:
        if self.slurm is not None:
            try:
                from uqbench.jobs.slurm import Slurm
            except ModuleNotFoundError as error:
                raise BadInput(
                    "--slurm needs the package submitit: pip install submitit"
                ) from error
            settings = self.slurm
            sbatch = settings.with_a_gpu if self.device.type == "cuda" else settings.sbatch
            return Slurm(plan.cache, sbatch, settings.setup, settings.array_limit)
        if self.workers == 0:
            return InProcess({name: planned.source for name, planned in plan.benchmarks.items()})
        return Workers(self.worker_devices, self.job_threads)
