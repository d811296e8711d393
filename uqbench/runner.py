"""A whole run: two waves of jobs, training and then scoring, and the report."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from uqbench.cache import Entry
from uqbench.jobs.collecting import Collected, assemble, collect
from uqbench.jobs.describing import benchmark_record, provenance
from uqbench.jobs.executors import Executor
from uqbench.jobs.job import Job, Outcome
from uqbench.jobs.plan import Plan, Row
from uqbench.jobs.tuning import forget_trials
from uqbench.progress import duration, say
from uqbench.report import publish
from uqbench.report.terminal import print_summary
from uqbench.runs.record import Problem, RunRecord
from uqbench.runs.run import Run
from uqbench.storage import digest, write_bytes


class Runner:
    def __init__(self, plan: Plan, executor: Executor, out: Path) -> None:
        self.plan, self.executor, self.out = plan, executor, out
        self.problems = [self._logged(problem, log) for problem, log in plan.problems]
        self.failures: dict[str, Outcome] = {}
        self.entries: dict[str, Entry] = {}
        self.collected: dict[str, Collected] = {}
        self.records = {name: benchmark_record(p) for name, p in plan.benchmarks.items()}
        self.done = self.total = 0

    def run(self, together: bool) -> Run:
        """Run what the cache lacks: benchmark by benchmark, or `together` to fill many workers."""
        plan = self.plan
        forced = plan.forced()
        for job in forced:
            plan.cache.remove(job.kind, job.key)
        forget_trials(plan.cache, {job.contender.name for job in forced})
        waiting = {name: self._unscored(name) for name in plan.benchmarks}
        for name in [name for name, rows in waiting.items() if not rows]:
            self._collect(name)
            del waiting[name]
        training = {name: self._untrained(rows) for name, rows in waiting.items()}
        self.total = len(_distinct(job for jobs in training.values() for job in jobs))
        self.total += len(_distinct(row.scoring for rows in waiting.values() for row in rows))
        groups = [list(waiting)] if together else [[name] for name in waiting]
        with closing(self.executor):
            for group in groups:
                self._wave(job for name in group for job in training[name])
                rows = [row for name in group for row in waiting[name]]
                self._wave(row.scoring for row in rows if not self._blocked(row))
                for name in group:
                    self._collect(name)
                # Without training ahead, the final report is only moments away.
                if any(jobs for name, jobs in training.items() if name not in self.collected):
                    self._publish()
                    say(f"The report so far is in {self.out / 'report.html'}")
        run = self._publish()
        print_summary(run)
        return run

    def _unscored(self, name: str) -> list[Row]:
        rows = []
        for row in self.plan.benchmarks[name].rows:
            if entry := self.plan.scored(row):
                self.entries[row.scoring.key] = entry
            else:
                self.plan.cache.remove("scores", row.scoring.key)
                rows.append(row)
        return rows

    def _untrained(self, rows: list[Row]) -> list[Job]:
        jobs = _distinct(job for row in rows for job in row.training)
        return [job for job in jobs if not self.plan.cache.find(job.kind, job.key)]

    def _wave(self, jobs: Iterable[Job]) -> None:
        for job, outcome in self.executor.run(_distinct(jobs)):
            self.done += 1
            ending = f"failed: {outcome.failure}" if outcome.failure else duration(outcome.seconds)
            say(f"[{self.done}/{self.total}] {job.title}: {ending}")
            if outcome.failure:
                self.failures[job.key] = outcome

    def _blocked(self, row: Row) -> Outcome | None:
        """The failed training that the row cannot do without. A grid can lose a NaN candidate."""
        tuned = bool(row.scoring.contender.trained.grid)
        failures = (self.failures[job.key] for job in row.training if job.key in self.failures)
        return next((failure for failure in failures if not (tuned and failure.diverged)), None)

    def _collect(self, name: str) -> None:
        planned, scored = self.plan.benchmarks[name], []
        for row in planned.rows:
            if entry := self.entries.get(row.scoring.key) or self.plan.scored(row):
                scored.append((row, entry))
                continue
            outcome = self._blocked(row) or self.failures.get(row.scoring.key) or Outcome()
            problem = Problem(
                kind="failed",
                benchmark=name,
                method=row.label,
                seed=row.scoring.seed,
                reason=outcome.failure or "Its scores left the cache during the run.",
            )
            self.problems.append(self._logged(problem, outcome.traceback))
        self.collected[name] = collect(planned.networks.prepared, scored)

    def _logged(self, problem: Problem, traceback: str) -> Problem:
        if not traceback:
            return problem
        log = f"logs/{digest(problem.model_dump())[:12]}.log"
        write_bytes(self.out / log, f"{problem.model_dump_json()}\n\n{traceback}".encode())
        return problem.model_copy(update={"log": log})

    def _publish(self) -> Run:
        names = [name for name in self.plan.benchmarks if name in self.collected]
        parts = [self.collected[name] for name in names]
        # Where the scores were made, which a cache or a cluster sets apart from this machine.
        hardware = sorted({machine for part in parts for machine in part.hardware})
        record = RunRecord(
            name=self.plan.request.name,
            provenance=[provenance(self.plan, " and ".join(hardware) or "none used")],
            benchmarks={name: self.records[name] for name in names},
            scores=[score for part in parts for score in part.scores],
            problems=self.problems + [problem for part in parts for problem in part.problems],
            pending=[name for name in self.plan.benchmarks if name not in names],
        )
        run = assemble(record, parts)
        publish(run, self.out)
        return run


def _distinct(jobs: Iterable[Job]) -> list[Job]:
    distinct: dict[str, Job] = {}
    for job in jobs:
        distinct.setdefault(job.key, job)
    return list(distinct.values())
