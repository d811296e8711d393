"""Starting any experiment: check all that can be checked, and then run it or list its jobs."""

import shlex
from contextlib import nullcontext, suppress
from copy import copy
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import torch

from uqbench.experiment.experiment import Experiment
from uqbench.jobs.describing import origin_of
from uqbench.jobs.job import Job, inspect_apart
from uqbench.jobs.placement import Placement
from uqbench.jobs.plan import Plan
from uqbench.jobs.runner import Runner
from uqbench.messages.progress import say
from uqbench.report import publish
from uqbench.report.findings import problem_notices, trial_sentence
from uqbench.report.terminal import print_summary
from uqbench.runs.folder import claim, record_in
from uqbench.runs.record import ScoreRecord
from uqbench.runs.repeating import lost_scores
from uqbench.runs.run import Run
from uqbench.store.files import require_writable


def planned(experiment: Experiment, placement: Placement, dry_run: bool = False) -> Plan:
    """With all said that the user should know before the work starts."""
    device = placement.device
    require_writable(experiment.cache.root, "cache")
    plan = Plan(experiment, device, placement.job_threads)
    for name, benchmark in plan.benchmarks.items():
        warnings = [x for x, _ in plan.problems if (x.kind, x.benchmark) == ("warning", name)]
        prepared = benchmark.source.prepared
        notes = [trial_sentence(prepared.spec.limit), *prepared.about["notes"]]
        if not dry_run:
            notes += [warning.reason for warning in warnings]
        untrained = plan.untrained(benchmark), plan.untrained_on_parts(benchmark)
        estimate = benchmark.source.estimate(*untrained, always=dry_run)
        for note in filter(None, [*notes, estimate]):
            say(f"{name}: {note}")
    say(str(placement))
    return plan


def launch(
    experiment: Experiment,
    placement: Placement,
    out: Path | None,
    summary: bool = True,
    overwrite: bool = False,
    report: bool = True,
) -> Run:
    """Without `out` nothing is written. Without `summary` only the problems are printed.

    The run has a `folder` only if it was written there. Without `report` that holds no pages,
    tables or figures.
    """
    benchmarks = experiment.suite.benchmarks
    # What would be refused once the data is read is refused now, and leaves no empty folder.
    if out and out.exists():
        known = [experiment.origin] if experiment.origin else None
        with claim(out, known, benchmarks, overwrite):
            pass
    elif out:
        require_writable(next(filter(Path.exists, out.absolute().parents)), "output folder")
    plan = planned(experiment, placement)
    if not report and placement.workers is None and not placement.parallel and plan.only_scores:
        # A worker would import and read everything again, which takes longer than most scoring.
        placement = replace(placement, workers=0)
    executor = placement.filled(plan).executor(plan)

    methods = plan.registry.methods.items()

    def lost(run: Run) -> list[ScoreRecord]:
        if earlier is None or (overwrite and run.record.scores and not run.record.pending):
            return []
        usable = [name for name, kind in methods if all(map(find_spec, kind.requires))]
        return lost_scores(earlier, run.record, usable)

    def interim(run: Run) -> None:
        if out and not lost(run):
            publish(run, out, None, overwrite, report)
            say(_whereabouts(out, report, " so far"))

    def summarise(run: Run) -> None:
        unsaid = [x for x in run.record.problems if x.method or x.kind != "warning"]
        for notice in [] if summary else problem_notices(unsaid):
            say(f"{notice.kind} {notice.text}")
        # A closed pipe, as after `| head`, must not cost the report.
        with suppress(BrokenPipeError, SystemExit):
            if summary:
                print_summary(run)

    # A data set's defaults may have set a limit.
    benchmarks = benchmarks | {name: x.source.prepared.spec for name, x in plan.benchmarks.items()}
    with claim(out, [origin_of(plan)], benchmarks, overwrite) if out else nullcontext():
        earlier = record_in(out) if out else None
        inspect_classifiers(plan, placement)
        try:
            run = Runner(plan, executor, out, interim).run(together=placement.parallel)
            if out and not lost(run):
                publish(run, out, summarise, overwrite, report)
                run.folder = out.absolute()
                say(_whereabouts(out, report))
                return run
        except KeyboardInterrupt:
            without = " without --force" if experiment.force else ""
            if summary:
                say(f"Stopped. The same command{without} goes on from here.")
            raise
    summarise(run)
    if out and run.record.scores:
        first, *others = lost(run)
        more = f" and {len(others):,} more" if others else ""
        say(
            f"The report in {out} is left as it was, because it has scores that this run could not "
            f"make: {first.method} on {first.benchmark}, seed {first.seed}{more}. Mend the cause "
            "and repeat the run, or pass --overwrite to do without them."
        )
    elif out:
        say(f"Nothing was scored, so the report in {out} is left as it was.")
    return run


def _whereabouts(out: Path, report: bool, when: str = "") -> str:
    if report:
        return f"The report{when} is in {out / 'report.html'}"
    command = shlex.join(["uqbench", "report", str(out)])
    return f"The results{when} are in {out}. To draw their report: {command}"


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
        scoring = [each.scoring for each in benchmark.method_jobs]
        for job in [*training, *benchmark.series_jobs, *scoring]:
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
