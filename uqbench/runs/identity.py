"""Which experiment a run belongs to: its suite or its training data, whatever its other flags."""

from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from uqbench.experiment.schema import ID_SPLITS, built_in_suites
from uqbench.runs.record import IMPORTED, Provenance, RunRecord, words_of
from uqbench.runs.run import Run
from uqbench.store.origin import Origin

UNNAMED = "data"
"""What `compare` calls data that it is given no name for."""


def of_suite(file: Path, out: Path) -> Origin:
    if file.resolve() in [each.resolve() for each in built_in_suites().values()]:
        return Origin.named("built-in suite", file.resolve().stem)
    return Origin.at("suite", out, file)


def of_train(name: str, is_path: bool, out: Path) -> Origin:
    if is_path:
        return Origin.at("train", out, Path(name).expanduser())
    return Origin.named("data set", name.lower().partition(":")[0])


def of_objects(name: str, digests: Iterable[str]) -> Origin:
    """Objects have no path. They go by the name that the caller gave them, or by their content."""
    names = [Origin.named("objects", name)] * (name != UNNAMED)
    return Origin.any_of([*names, *(Origin.named("split", each) for each in digests)])


def of_import(record: RunRecord, label: str) -> Origin:
    """The same method on the same test inputs."""
    tests = (x.splits["test"].digest for x in record.benchmarks.values() if label in x.methods)
    return Origin.any_of(Origin.named(IMPORTED, label, each) for each in tests)


def origins_of(record: RunRecord, folder: Path | None) -> list[Origin]:
    """One for each run that went into it. If it stores none, they are read from its commands."""
    return record.origins or [
        Origin.any_of([_of_command(record, each, folder), typed])
        for each, typed in zip(record.provenance, as_typed(record), strict=True)
    ]


def as_typed(record: RunRecord) -> list[Origin]:
    """By each command and its test inputs. A copy that stores no origins has only these."""
    return [
        Origin.named("typed", each.command, [*_digests(record, each, ["test"])])
        for each in record.provenance
    ]


def for_folder(run: Run, folder: Path) -> Run:
    """The same run, with origins that hold in that folder."""
    origins = [each.moved(run.folder, folder) for each in origins_of(run.record, run.folder)]
    moved = Run(run.record.model_copy(update={"origins": origins}), **run.tables)
    moved.statistics, moved.folder = run.statistics, folder.absolute()
    return moved


def _digests(record: RunRecord, made: Provenance, splits: Iterable[str]) -> list[str]:
    names = made.suite.get("benchmarks") or record.benchmarks
    own = [each.splits for name, each in record.benchmarks.items() if name in names]
    return [each[split].digest for each in own for split in splits if split in each]


def _of_command(record: RunRecord, made: Provenance, folder: Path | None) -> Origin:
    words = words_of(made.command)
    flags = dict(pairwise(words))
    if words[1:2] == ["import"]:
        return of_import(record, flags.get("--method", ""))
    if words[1:2] != ["run"] or not words[2:]:
        name = next(iter(made.suite.get("benchmarks", {})), record.name)
        return of_objects(name, _digests(record, made, ID_SPLITS))
    train, out = flags.get("--train"), Path(flags.get("--out", f"reports/{record.name}"))
    if train is None and words[2].lower() in built_in_suites():
        return of_suite(built_in_suites()[words[2].lower()], out)
    role, path, out = "train" if train else "suite", Path(train or words[2]), out.expanduser()
    found = [of_train(train, False, out)] if train else []
    # The command does not say where it was typed. The way between its two paths may do without.
    if (path := path.expanduser()).is_absolute() == out.is_absolute() and ".." not in out.parts:
        found.append(Origin.routed(role, out, path))
    # It may have been typed here, if its --out leads from here to the folder.
    elsewhere = folder is None or folder.resolve() != out.resolve()
    if path.is_absolute() or not elsewhere:
        found.append(Origin(fixed=Origin.at(role, out, path).fixed))
    return Origin.any_of(found)
