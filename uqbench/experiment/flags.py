"""The flags of `uqbench run`: a benchmark's keys, and those here. `uqbench.run` takes the same."""

import glob
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from pydantic import Field, PositiveInt

from uqbench.experiment.schema import Benchmark, Seeds
from uqbench.messages.errors import BadInput, unknown
from uqbench.messages.validation import Flag, Names, Settings

_PLACE = "Where it runs"
_WHAT, _WHERE = Flag("Options"), Flag(_PLACE, recorded=False)


class RunFlags(Settings):
    methods: Annotated[Names | None, Flag("Options", commas=True)] = None
    """The methods to compare, in place of the suite's own list."""
    seeds: Annotated[Seeds | None, _WHAT] = None
    """How many times to repeat each benchmark, each with another random seed."""
    max_steps: Annotated[PositiveInt | None, _WHAT] = None
    """Stop each training after this many steps, to try out a long suite."""
    plugin: Annotated[Names, _WHAT] = Field(default_factory=list)
    """A Python file whose methods, data sets or networks join the run."""
    force: Annotated[Names, Flag("Options", commas=True, recorded=False)] = Field(
        default_factory=list
    )
    """Methods to compute again although their results are cached."""
    dry_run: Annotated[bool, Flag("Options", recorded=False)] = False
    """List the jobs and which of them are cached, without running them."""
    device: Annotated[str | None, Flag(_PLACE)] = None
    """The device to compute on: cpu, cuda, cuda:N or mps. The default is cuda if there is one."""
    threads: Annotated[Annotated[int, Field(ge=1, le=1024)] | None, Flag(_PLACE)] = None
    """The number of CPU threads that each job uses."""
    out: Annotated[str | None, _WHAT] = None
    """The folder for the results and the report. The default is reports/SUITE."""
    workers: Annotated[
        Annotated[int, Field(ge=0, le=256)] | None,
        Flag(_PLACE, recorded=False, variable="UQBENCH_WORKERS"),
    ] = None
    """The number of processes that run jobs. The default is one per GPU, or one on a CPU. With 0,
    jobs run in the main process."""
    slurm: Annotated[bool, _WHERE] = False
    """Submit the jobs to a Slurm cluster and wait for them."""
    sbatch: Annotated[Names, _WHERE] = Field(default_factory=list)
    """An option to pass to sbatch, such as partition=gpu."""
    slurm_setup: Annotated[Names, _WHERE] = Field(default_factory=list)
    """A shell line to run before each Slurm job, such as 'module load cuda'."""
    array_limit: Annotated[PositiveInt | None, _WHERE] = None
    """The largest number of Slurm jobs that may run at once."""


class Declared(NamedTuple):
    """One flag."""

    key: str
    help: str
    about: Flag
    types: frozenset[Any]
    """All that its annotation is made of, such as `list` and `float`."""


def _types(annotation: Any) -> Iterator[Any]:
    yield get_origin(annotation) or annotation
    for part in get_args(annotation)[: 1 if get_origin(annotation) is Annotated else None]:
        yield from _types(part)


def _declared() -> Iterator[tuple[str, Declared]]:
    fields = {**Benchmark.model_fields, **RunFlags.model_fields}
    for key in sorted(fields, key=lambda key: key not in Benchmark.__annotations__):
        field = fields[key]
        about, types = Flag.of(field), frozenset(_types(field.annotation))
        text = " ".join((field.description or "").split())
        if about.some:
            yield about.some, Declared(key, f"As --{key}, for these alone.", about, types - {bool})
            types = frozenset([bool])
        if dict not in types and key != "references":
            yield key, Declared(key, text, about, types)


FLAGS = dict(_declared())


def spelt(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def parse_flags(flags: dict[str, Any]) -> tuple[dict[str, Any], RunFlags]:
    """The benchmark's keys that were given, and the other flags."""
    given: dict[str, Any] = {}
    for name, value in flags.items():
        if name not in FLAGS:
            raise unknown("argument", name, FLAGS)
        if value is not None and value is not False:
            flag = FLAGS[name]
            everything = bool in flag.types and value in (True, "all")
            parsed = everything or _parsed(name, FLAGS[flag.about.some or name], value)
            given[flag.key] = given.get(flag.key, parsed) if everything else parsed
    own = {key: given.pop(key) for key in RunFlags.model_fields if key in given}
    return given, RunFlags.parse(own, "The flags")


def _parsed(name: str, flag: Declared, value: Any) -> Any:
    many = isinstance(value, Sequence) and not isinstance(value, str)
    items = list(value) if many else [value]
    if flag.about.commas and isinstance(value, str):
        items = [part.strip() for part in value.split(",") if part.strip()]
    if not all(isinstance(x, str | int | float | os.PathLike) for x in items) and name != "device":
        raise BadInput(f"`{name}` takes names or numbers. uqbench.compare takes objects.")
    numeric = flag.types & {int, float}
    items = [_number(name, each) if numeric else str(each) for each in items]
    return items if many or list in flag.types else items[0]


def _number(name: str, item: Any) -> Any:
    for kind in (int, float) if isinstance(item, str) else ():
        with suppress(ValueError):
            return kind(item)
    if isinstance(item, str):
        raise BadInput(f"{spelt(name)} takes numbers, not {item!r}.")
    return item


def from_here(keys: dict[str, Any]) -> dict[str, Any]:
    """A suite's paths start from its own folder, and those of flags from the current one."""

    def anchored(text: str, names: str) -> str:
        path = Path(text).expanduser()
        if names == "file" and not path.exists() and glob.has_magic(text):
            return str(Path(glob.escape(str(Path.cwd()))) / path)
        # Otherwise it names a network, a data set, or a file in the data folder.
        here = {"file": True, "data": path.exists(), "network": ".py:" in text.lower()}
        return str(path.absolute()) if here[names] else text

    paths = {}
    for key, value in keys.items():
        if names := FLAGS[key].about.names:
            many = isinstance(value, list)
            paths[key] = [anchored(x, names) for x in value] if many else anchored(value, names)
    return keys | paths


def command(suite: str | None, keys: dict[str, Any], flags: RunFlags) -> str:
    """The command that repeats the run, without the flags that only say where or how it ran."""
    words, given = ["uqbench", "run", *filter(None, [suite])], keys | flags.model_dump()
    for name, flag in FLAGS.items():
        value = given.get(flag.key)
        if not flag.about.recorded or value is None or (value is True) != (bool in flag.types):
            continue
        if flag.about.commas and isinstance(value, list) and value:
            value = ",".join(map(str, value))
        for item in value if isinstance(value, list) else [value]:
            words += [spelt(name)] if item is True else [spelt(name), str(item)]
    return shlex.join(words)
