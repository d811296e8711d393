"""Starting any experiment: check all that can be checked, and then run it or list its jobs."""

from contextlib import nullcontext, suppress
from copy import copy
from pathlib import Path

import torch

from uqbench.experiment.experiment import Experiment
from uqbench.jobs.job import Job, inspect_apart
from uqbench.jobs.placement import Placement
from uqbench.jobs.plan import Plan
from uqbench.jobs.runner import Runner
from uqbench.messages.progress import say
from uqbench.report import publish
from uqbench.report.findings import problem_notices
from uqbench.report.terminal import print_summary
from uqbench.runs.folder import claim, would_erase_scores
from uqbench.runs.run import Run
from uqbench.store.files import require_writable


def planned(experiment: Experiment, placement: Placement, dry_run: bool = False) -> Plan:
    """With all said that the user should know before the work starts."""
    device = placement.device
    require_writable(experiment.cache.root, "cache")
    plan = Plan(experiment, device, placement.job_threads)
    for name, benchmark in plan.benchmarks.items():
        warnings = [x for x, _ in plan.problems if (x.kind, x.benchmark) == ("warning", name)]
        notes = [*benchmark.source.prepared.about["notes"]]
        if not dry_run:
            notes += [warning.reason for warning in warnings]
        estimate = benchmark.source.estimate(plan.untrained(benchmark), always=dry_run)
        for note in filter(None, [*notes, estimate]):
            say(f"{name}: {note}")
    say(str(placement))
    return plan


def launch(
    experiment: Experiment, placement: Placement, out: Path | None, summary: bool = True
) -> Run:
    """Without `out` nothing is written. Without `summary` only the problems are printed."""
    # What would be refused once the data is read is refused now, and leaves no empty folder.
    if out and out.exists():
        with claim(out):
            pass
    elif out:
        require_writable(next(filter(Path.exists, out.absolute().parents)), "output folder")
    plan = planned(experiment, placement)
    executor = placement.executor(plan)

    def interim(run: Run) -> None:
        if out:
            publish(run, out)
            say(f"The report so far is in {out / 'report.html'}")

    def summarise(run: Run) -> None:
        unsaid = [x for x in run.record.problems if x.method or x.kind != "warning"]
        for notice in [] if summary else problem_notices(unsaid):
            say(f"{notice.kind} {notice.text}")
        # A closed pipe, as after `| head`, must not cost the report.
        with suppress(BrokenPipeError, SystemExit):
            if summary:
                print_summary(run)

    with claim(out) if out else nullcontext():
        inspect_classifiers(plan, placement)
        try:
            run = Runner(plan, executor, out, interim).run(together=placement.parallel)
            if out and not would_erase_scores(run, out):
                publish(run, out, summarise)
                say(f"The report is in {out / 'report.html'}")
                return run
        except KeyboardInterrupt:
            without = " without --force" if experiment.force else ""
            if summary:
                say(f"Stopped. The same command{without} goes on from here.")
            raise
    summarise(run)
    if out:
        say(f"Nothing was scored, so the report in {out} is left as it was.")
    return run


def inspect_classifiers(plan: Plan, placement: Placement) -> None:
    on_gpu = placement.device.type != "cpu" and not placement.slurm
    for benchmark in (each for each in plan.benchmarks.values() if each.source.needs_inspection):
        if on_gpu and placement.worker_devices and benchmark.method_jobs:
            inspect_apart(benchmark.method_jobs[0].scoring.context, placement.worker_devices[0])
        else:
            here = copy(benchmark.source)
            here.device = placement.device if on_gpu else torch.device("cpu")
            here.inspect()


def list_jobs(plan: Plan) -> None:
    forced = {job.key for job in plan.forced()}
    jobs: dict[str, tuple[Job, bool]] = {}
    for benchmark in plan.benchmarks.values():
        training = [job for each in benchmark.method_jobs for job in each.training]
        needed = {each.scoring.key: each.training for each in benchmark.method_jobs}
        for job in [*training, *(each.scoring for each in benchmark.method_jobs)]:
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
