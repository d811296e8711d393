"""Running a flat list of jobs as a Slurm array, through submitit.

submitit submits and requeues. What is live is asked of squeue, which unlike sacct works on every
cluster. An array's name ends in a hash, under which its jobs' keys are stored before it is
submitted, so that any later process can tell what each live job is making.
"""

import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from uqbench.jobs.job import Job, Outcome, run_job
from uqbench.messages.errors import BadInput
from uqbench.messages.progress import say
from uqbench.store.cache import Cache
from uqbench.store.files import write_bytes

ARRAY_SIZE = 1000  # Slurm's default MaxArraySize is 1001
DEFAULT_MINUTES = 240
MAX_RESTARTS = 100
SQUEUE_PATIENCE_SECONDS = 600
FILE_DELAY_SECONDS = 90  # for which NFS may deny that a new file exists
INTERRUPTED = {"TIMEOUT", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL"}
ENDED = INTERRUPTED | {"COMPLETED", "CANCELLED", "FAILED", "OUT_OF_MEMORY", "DEADLINE"}


class Resumable:
    """What runs on the node."""

    requeued = False

    def __call__(self, job: str, file: Path) -> None:
        outcome = run_job(Job.model_validate_json(job))
        if self.requeued:
            # submitit's signal handler exits in the middle of the job, which is no failure of it.
            sys.exit(1)
        write_bytes(file, json.dumps(asdict(outcome)).encode())

    def checkpoint(self, job: str, file: Path) -> submitit.helpers.DelayedSubmission | None:
        """submitit requeues only what has this method. Training resumes from the cache."""
        self.requeued = True
        # submitit counts only the restarts that come near the time limit that it was told of.
        if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= MAX_RESTARTS:
            reason = f"Slurm stopped it more than {MAX_RESTARTS} times. Raise sbatch's `time`."
            write_bytes(file, json.dumps(asdict(Outcome(failure=reason))).encode())
            return None
        return submitit.helpers.DelayedSubmission(Resumable(), job, file)


@dataclass(frozen=True)
class Slot:
    """One job's place in an array."""

    array: str
    index: int


class Slurm:
    def __init__(
        self, cache: Cache, sbatch: dict[str, Any], setup: list[str], array_limit: int
    ) -> None:
        if not (shutil.which("sbatch") and shutil.which("squeue")):
            raise BadInput("--slurm needs sbatch and squeue, which are not on the PATH.")
        self.cache, self.folder = cache, cache.root / "slurm"
        self.sbatch, self.setup, self.array_limit = dict(sbatch), setup, array_limit
        self.prefix = self.sbatch.pop("job_name", "uqbench")
        self.live = 0

    def run(self, jobs: list[Job]) -> Iterator[tuple[Job, Outcome]]:
        # One array at a time, so that the limit holds.
        for start in range(0, len(jobs), ARRAY_SIZE):
            yield from self._follow({job.key: job for job in jobs[start : start + ARRAY_SIZE]})

    def close(self) -> None:
        if self.live:
            say(f"{self.live} Slurm jobs go on. The same command picks them up; scancel ends them.")

    def _follow(self, jobs: dict[str, Job]) -> Iterator[tuple[Job, Outcome]]:
        slots, adopted = self._adopt_or_submit(list(jobs.values()))
        restarts: Counter[str] = Counter()
        completed: dict[Slot, float] = {}
        pause = 1.0
        while slots:
            self.live = len(slots)
            time.sleep(pause)
            pause = min(1.1 * pause, 30)
            # Asked first: a job that had ended by then has written all that it will.
            states = self._states(SQUEUE_PATIENCE_SECONDS)
            again = []
            for key, slot in list(slots.items()):
                state = states.get(slot)
                outcome = self._outcome(jobs[key], slot)
                if outcome is None and state is not None and state not in ENDED:
                    continue
                if outcome is None and state == "COMPLETED":
                    waited = time.monotonic() - completed.setdefault(slot, time.monotonic())
                    if waited < FILE_DELAY_SECONDS:
                        continue
                del slots[key]
                # An adopted job may have been left half submitted by the process that died.
                retry = state in INTERRUPTED or (key in adopted and state == "FAILED")
                if outcome is None and retry and restarts[key] < MAX_RESTARTS:
                    restarts[key] += 1
                    adopted.discard(key)
                    again.append(jobs[key])
                else:
                    yield jobs[key], outcome or self._lost(slot, state)
            if again:
                slots |= self._adopt_or_submit(again)[0]
        self.live = 0

    def _adopt_or_submit(self, jobs: list[Job]) -> tuple[dict[str, Slot], set[str]]:
        with self.cache.locked("slurm", "submission"):
            slots, wanted = {}, {job.key for job in jobs}
            keys: dict[str, list[str]] = {}
            for slot, state in self._states(0).items():
                listing = self.folder / slot.array / "keys.json"
                # A job that is winding down has either reported, or been cancelled.
                if state in ENDED or state == "COMPLETING" or not listing.exists():
                    continue
                if slot.array not in keys:
                    keys[slot.array] = json.loads(listing.read_bytes())
                if keys[slot.array][slot.index] in wanted:
                    slots[keys[slot.array][slot.index]] = slot
            adopted = set(slots)
            if adopted:
                say(f"Picked up {len(adopted)} live Slurm jobs.")
            if new := [job for job in jobs if job.key not in adopted]:
                slots |= self._submit(new)
        return slots, adopted

    def _submit(self, jobs: list[Job]) -> dict[str, Slot]:
        array = uuid.uuid4().hex[:16]
        folder = self.folder / array
        write_bytes(folder / "keys.json", json.dumps([job.key for job in jobs]).encode())
        executor = submitit.SlurmExecutor(folder, max_num_timeout=MAX_RESTARTS)
        executor.update_parameters(
            job_name=f"{self.prefix}-{array}",
            time=DEFAULT_MINUTES,
            signal_delay_s=20,
            array_parallelism=self.array_limit,
            setup=self.setup,
            stderr_to_stdout=True,
            additional_parameters=self.sbatch,
        )
        outcomes = [folder / f"{index}.json" for index in range(len(jobs))]
        try:
            sent = executor.map_array(
                Resumable(), [job.model_dump_json() for job in jobs], outcomes
            )
        except (FailedJobError, FailedSubmissionError) as error:
            raise BadInput(f"sbatch refused the jobs: {str(error).strip()}") from error
        number = sent[0].job_id.partition("_")[0]
        say(f"Submitted {len(jobs)} jobs as Slurm job {number}. Their logs are in {folder}")
        return {job.key: Slot(array, index) for index, job in enumerate(jobs)}

    def _states(self, patience: float) -> dict[Slot, str]:
        """The user's jobs, those that ended in the last minutes too."""
        command = ["squeue", "--me", "--noheader", "--array", "--states=all", "--format=%T %K %j"]
        deadline = time.monotonic() + patience
        while (answer := subprocess.run(command, capture_output=True, text=True)).returncode:
            # A busy controller must not be taken for an empty queue.
            if time.monotonic() >= deadline:
                raise OSError(f"squeue failed: {answer.stderr.strip()}")
            time.sleep(10)
        states = {}
        for line in answer.stdout.splitlines():
            state, index, name = [*line.split(" ", 2), "", ""][:3]
            # submitit sends a single job without an array, and so without an index.
            states[Slot(name.rpartition("-")[2], int(index) if index.isdecimal() else 0)] = state
        return states

    def _outcome(self, job: Job, slot: Slot) -> Outcome | None:
        file = self.folder / slot.array / f"{slot.index}.json"
        if file.exists():
            return Outcome(**json.loads(file.read_bytes()))
        # It may have been stopped between finishing and saying so.
        return Outcome() if job.made(self.cache) else None

    def _lost(self, slot: Slot, state: str | None) -> Outcome:
        folder = self.folder / slot.array
        logs = [*folder.glob(f"*_{slot.index}_0_log.out")] or [*folder.glob("*_0_log.out")][:1]
        text = "".join(log.read_text(errors="replace")[-20_000:] for log in logs)
        ending = f"ended as {state}" if state else "left the queue"
        return Outcome(failure=f"Its Slurm job {ending} without a result.", traceback=text)
