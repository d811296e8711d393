"""Starting a run: check all that can be checked, and then run it or only list its jobs."""

from contextlib import suppress
from copy import copy
from pathlib import Path

import torch

from uqbench.fast import prepare_process
from uqbench.jobs.estimate import training_estimate
from uqbench.jobs.job import Job, inspect_apart
from uqbench.jobs.placement import Placement
from uqbench.jobs.plan import BenchmarkPlan, Plan, Request
from uqbench.jobs.runner import Runner
from uqbench.messages.progress import say
from uqbench.report import publish
from uqbench.report.terminal import print_summary
from uqbench.runs.folder import claim, would_erase_scores
from uqbench.runs.run import Run
from uqbench.sources.source import Source
from uqbench.store.files import cache_folder, require_writable


def launch(
    request: Request, placement: Placement, out: Path, dry_run: bool = False
) -> tuple[bool, Run | None]:
    """Whether nothing failed, and the run."""
    device = placement.device
    require_writable(cache_folder(), "cache")
    plan = Plan(request, device, placement.job_threads)
    for name, planned in plan.benchmarks.items():
        prepared = planned.source.prepared
        for note in [*prepared.about["notes"], *([] if dry_run else prepared.warnings)]:
            say(f"{name}: {note}")
        if estimate := training_estimate(plan, planned, always=dry_run):
            say(f"{name}: {estimate}")
    if dry_run:
        say(str(placement))
        _list_jobs(plan)
        return not any(problem.kind == "failed" for problem, _ in plan.problems), None
    executor = placement.executor(plan)
    prepare_process()

    def interim(run: Run) -> None:
        publish(run, out)
        say(f"The report so far is in {out / 'report.html'}")

    def summarise(run: Run) -> None:
        # A closed pipe, as after `| head`, must not cost the report.
        with suppress(BrokenPipeError, SystemExit):
            print_summary(run)

    with claim(out):
        say(str(placement))
        for planned in plan.benchmarks.values():
            _inspect(planned, placement)
        try:
            run = Runner(plan, executor, out, interim).run(together=placement.parallel)
            if would_erase_scores(run, out):
                summarise(run)
                say(f"Nothing was scored, so the report in {out} is left as it was.")
                return False, run
            publish(run, out, summarise)
        except KeyboardInterrupt:
            without = " without --force" if request.force else ""
            say(f"Stopped. The same command{without} goes on from here.")
            raise
    say(f"The report is in {out / 'report.html'}")
    return not any(problem.kind == "failed" for problem in run.record.problems), run


def _inspect(planned: BenchmarkPlan, placement: Placement) -> None:
    if type(planned.source).inspect is Source.inspect:
        return
    on_gpu = placement.device.type != "cpu" and not placement.slurm
    if on_gpu and placement.worker_devices and planned.method_jobs:
        inspect_apart(planned.method_jobs[0].scoring.context, placement.worker_devices[0])
        return
    here = copy(planned.source)
    here.device = placement.device if on_gpu else torch.device("cpu")
    here.inspect()


def _list_jobs(plan: Plan) -> None:
    forced = {job.key for job in plan.forced()}
    jobs: dict[str, tuple[Job, bool]] = {}
    for planned in plan.benchmarks.values():
        training = [job for each in planned.method_jobs for job in each.training]
        needed = {each.scoring.key: each.training for each in planned.method_jobs}
        for job in [*training, *(each.scoring for each in planned.method_jobs)]:
            if job.key not in jobs:
                redone = any(each.key in forced for each in [job, *needed.get(job.key, [])])
                jobs[job.key] = job, not redone and bool(job.made(plan.cache))
    for job, cached in jobs.values():
        print(f"{'cached' if cached else 'to run'}  {job.title}")
    for problem, _ in plan.problems:
        place = ", ".join(filter(None, [problem.benchmark, problem.method]))
        print(f"{problem.kind}  {place}: {problem.reason}")
    cached_count = sum(cached for _, cached in jobs.values())
    print(f"{len(jobs)} jobs, {cached_count} cached. The cache is {plan.cache.root}")
