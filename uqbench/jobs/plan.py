"""From a suite to jobs. Everything that a user can get wrong is found here, before training."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch

from uqbench.cache import Cache, Entry
from uqbench.data import overlap
from uqbench.data.origins import Origins
from uqbench.data.prepared import prepare
from uqbench.errors import BadInput, DataUnavailable, unknown
from uqbench.jobs.contenders import Contender, Labels, obstacle
from uqbench.jobs.job import Job, Setting
from uqbench.jobs.references import reference_records
from uqbench.jobs.scoring import score_key, trainings
from uqbench.jobs.trained import WEIGHTS, Networks
from uqbench.plugins import PluginUnusable, load_registry
from uqbench.posthoc import PostHoc
from uqbench.runs.record import Problem, ReferenceRecord
from uqbench.storage import data_folder
from uqbench.suite import Benchmark, Suite, default_methods


@dataclass(frozen=True)
class Request:
    """What to run."""

    name: str
    suite: Suite
    base: Path
    """What the suite's paths are relative to."""
    command: str = ""
    methods: list[str] | None = None
    seeds: int | None = None
    plugins: tuple[Path, ...] = ()
    force: tuple[str, ...] = ()


@dataclass
class Row:
    """One label and seed of a benchmark."""

    label: str
    scoring: Job
    training: list[Job]


@dataclass
class Planned:
    networks: Networks
    contenders: dict[str, Contender | None]
    """By label. None where the plugin is broken."""
    seeds: int
    references: list[ReferenceRecord]
    rows: list[Row] = field(default_factory=list)


class Plan:
    def __init__(self, request: Request, device: torch.device, threads: int | None) -> None:
        self.request, self.device, self.threads = request, device, threads
        self.registry = load_registry(request.plugins)
        self.cache = Cache()
        self.benchmarks: dict[str, Planned] = {}
        self.problems: list[tuple[Problem, str]] = []
        """Each with its traceback, if it has one."""
        for plugin in self.registry.broken:
            reason = f"The plugin {plugin.origin} failed at import: {plugin.reason}"
            self.problems.append((Problem(kind="failed", reason=reason), plugin.traceback))
        # All labels first: a misspelt one should not have to wait for a download.
        specs = request.suite.benchmarks
        contenders = {name: self._contenders(name, spec) for name, spec in specs.items()}
        labels = {label for found in contenders.values() for label in found}
        for label in set(request.force) - labels:
            raise unknown("method to force", label, labels)
        for name, spec in specs.items():
            with self._alone(name):
                self._add(name, spec, contenders[name])

    def scored(self, row: Row) -> Entry | None:
        """The row's cached scores, if they come from the weights that the cache holds now."""
        entry = self.cache.find("scores", row.scoring.key)
        if entry is None:
            return None
        encoder = entry.info["encoder"]
        if encoder and not self.cache.find("networks", encoder, check_files=False):
            return None
        for key, weights in entry.info["networks"].items():
            network = self.cache.find("networks", key, check_files=False)
            if network is None or network.files[WEIGHTS] != weights:
                return None
        return entry

    def forced(self) -> list[Job]:
        """What --force redoes: a method's scores, and its networks unless it only borrows them."""
        jobs = []
        for row in (row for planned in self.benchmarks.values() for row in planned.rows):
            if row.label in self.request.force:
                borrows = row.scoring.contender.create(self.registry).cost.startswith("post-hoc")
                jobs += [row.scoring] + ([] if borrows else row.training)
        return jobs

    @contextmanager
    def _alone(self, benchmark: str, label: str | None = None) -> Iterator[None]:
        """Let a plugin's fault, or data that the suite may lack, cost only this part."""
        try:
            yield
        except DataUnavailable as error:
            if not self.request.suite.skip_missing_data:
                raise
            self._note("skipped", benchmark, label, str(error))
        except PluginUnusable as error:
            self._note("failed", benchmark, label, str(error))
        except BadInput:
            raise
        except (Exception, SystemExit) as error:
            reason = f"{type(error).__name__}: {error}"
            self._note("failed", benchmark, label, reason, traceback.format_exc())

    def _note(
        self, kind: str, benchmark: str, label: str | None, reason: str, log: str = ""
    ) -> None:
        values = {"kind": kind, "benchmark": benchmark, "method": label, "reason": reason}
        self.problems.append((Problem.model_validate(values), log))

    def _labels(self, spec: Benchmark) -> list[str]:
        request, methods = self.request, self.registry.methods
        labels = request.methods or spec.methods or request.suite.methods
        if labels is None and spec.checkpoint:
            labels = [name for name, method in methods.items() if issubclass(method, PostHoc)]
        labels = [
            methods[label.lower()].name if label.lower() in methods else label
            for label in labels or default_methods()
        ]
        named = {part for label in request.methods or [] for part in label.lower().split("@")}
        if not named & {name.lower() for name in self.registry.from_files}:
            labels += self.registry.from_files
        return list(dict.fromkeys(labels))

    def _contenders(self, name: str, spec: Benchmark) -> dict[str, Contender | None]:
        tables = [self.request.suite.options, spec.options]
        defaults = Origins(self.registry, self.request.base).defaults(spec.train).get("options", {})
        labels = Labels(self.registry, tables, defaults)
        contenders: dict[str, Contender | None] = dict.fromkeys(self._labels(spec))
        for label in contenders:
            with self._alone(name, label):
                contenders[label] = labels.resolve(label)
        named = {label for table in tables for label in table}
        named |= {label for each in spec.references for _, _, label, _ in each.figures()}
        for label in named - set(contenders):
            # Unused, but a misspelling would silently cost a method its options or its reference.
            with self._alone(name, label):
                labels.resolve(label)
        return contenders

    def _add(self, name: str, spec: Benchmark, contenders: dict[str, Contender | None]) -> None:
        request = self.request
        skip_missing = request.suite.skip_missing_data
        prepared = prepare(name, spec, self.registry, request.base, skip_missing)
        overlap.refuse_auxiliary_in_tests(prepared)
        for reason in prepared.missing:
            self._note("skipped", name, None, reason)
        for reason in overlap.duplicates(prepared) if prepared.own_files else []:
            self._note("warning", name, None, reason)
        setting = Setting(
            benchmark=name,
            spec=spec.model_dump_json(exclude_unset=True),
            base=request.base,
            skip_missing=skip_missing,
            plugins=tuple(path.expanduser().resolve() for path in request.plugins),
            data=data_folder(),
            cache=self.cache.root,
            device=str(self.device),
            threads=self.threads,
        )
        seeds = 1 if spec.checkpoint else request.seeds or spec.seeds or request.suite.seeds
        networks = Networks(prepared, self.registry, self.cache, self.device)
        references = reference_records(prepared, contenders)
        planned = self.benchmarks[name] = Planned(networks, contenders, seeds, references)
        for label, contender in contenders.items():
            if contender is None:
                continue
            with self._alone(name, label):
                if why := obstacle(label, contender, prepared, self.registry):
                    self._note("skipped", name, label, why)
                else:
                    planned.rows += [
                        _row(networks, setting, label, contender, seed) for seed in range(seeds)
                    ]


def _row(networks: Networks, setting: Setting, label: str, contender: Contender, seed: int) -> Row:
    training = [
        Job(
            kind="networks",
            key=key,
            title=f"{setting.benchmark}: train {networks.describe(candidate, seed, member, label)}",
            setting=setting,
            label=label,
            contender=candidate,
            seed=seed,
            member=member,
        )
        for key, (candidate, member) in trainings(networks, contender, seed).items()
    ]
    scoring = Job(
        kind="scores",
        key=score_key(networks, contender, seed),
        title=f"{setting.benchmark}: score {label}, seed {seed}",
        setting=setting,
        label=label,
        contender=contender,
        seed=seed,
    )
    return Row(label, scoring, training)
