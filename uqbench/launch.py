"""Starting a run: check all that can be checked, and then run it or only list its jobs."""

from pathlib import Path

import torch

from uqbench.jobs.inspection import inspect_checkpoint
from uqbench.jobs.job import Job
from uqbench.jobs.placement import Placement
from uqbench.jobs.plan import Plan, Request
from uqbench.progress import say
from uqbench.runner import Runner
from uqbench.runs.folder import claim
from uqbench.storage import cache_folder, require_writable


def launch(request: Request, placement: Placement, out: Path, dry_run: bool = False) -> bool:
    """Whether nothing failed."""
    device = placement.device
    require_writable(cache_folder(), "cache")
    plan = Plan(request, device, placement.job_threads)
    if dry_run:
        _list_jobs(plan)
        return not any(problem.kind == "failed" for problem, _ in plan.problems)
    executor = placement.executor(plan)
    with claim(out):
        for name, planned in plan.benchmarks.items():
            prepared = planned.networks.prepared
            for note in prepared.notes:
                say(f"{name}: {note}")
            if prepared.classifier is not None:
                inspect_checkpoint(prepared, torch.device("cpu") if placement.slurm else device)
        try:
            run = Runner(plan, executor, out).run(together=placement.parallel)
        except KeyboardInterrupt:
            without = " without --force" if request.force else ""
            say(f"Stopped. The same command{without} goes on from here.")
            raise
    say(f"The report is in {out / 'report.html'}")
    return not any(problem.kind == "failed" for problem in run.record.problems)


def _list_jobs(plan: Plan) -> None:
    forced = {job.key for job in plan.forced()}
    jobs: dict[str, tuple[Job, bool]] = {}
    for planned in plan.benchmarks.values():
        for job in (job for row in planned.rows for job in row.training):
            if job.key not in jobs:
                cached = job.key not in forced and plan.cache.find(job.kind, job.key) is not None
                jobs[job.key] = job, cached
        for row in planned.rows:
            redone = any(job.key in forced for job in [row.scoring, *row.training])
            jobs.setdefault(row.scoring.key, (row.scoring, not redone and bool(plan.scored(row))))
    for job, cached in jobs.values():
        print(f"{'cached' if cached else 'to run'}  {job.title}")
    for problem, _ in plan.problems:
        place = ", ".join(filter(None, [problem.benchmark, problem.method]))
        print(f"{problem.kind}  {place}: {problem.reason}")
    cached_count = sum(cached for _, cached in jobs.values())
    print(f"{len(jobs)} jobs, {cached_count} cached. The cache is {plan.cache.root}")
