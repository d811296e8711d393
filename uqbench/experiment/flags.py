"""The flags of `uqbench run` and `uqbench select`: a benchmark's keys, and those here."""

import glob
import shlex
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt

from uqbench.experiment.schema import Benchmark, Seeds
from uqbench.messages.errors import BadInput
from uqbench.messages.flags import Flag, flags_of, given_keys, spelt
from uqbench.messages.validation import Names, Settings
from uqbench.networks.downloads import is_address
from uqbench.networks.hub.files import HUB

_PLACE = "Where it runs"
_WHAT, _WHERE = Flag("Options"), Flag(_PLACE, recorded=False)


class RunFlags(Settings):
    methods: Annotated[Names | None, Flag("Options", commas=True, may_hold_commas=True)] = None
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
    no_report: Annotated[bool, Flag("Options", recorded=False)] = False
    """Print and store the results, but draw no pages, tables or figures. `uqbench report` draws
    them later."""
    device: Annotated[str | None, Flag(_PLACE)] = None
    """The device to compute on: cpu, cuda, cuda:N or mps. The default is cuda if there is one."""
    threads: Annotated[Annotated[int, Field(ge=1, le=1024)] | None, Flag(_PLACE)] = None
    """The number of CPU threads that each job uses."""
    out: Annotated[str | None, _WHAT] = None
    """The folder for the results and the report. The default is reports/SUITE, or with
    --limit reports/SUITE-trial."""
    overwrite: Annotated[bool, Flag("Options", recorded=False)] = False
    """Replace what is in the way, even a file that you wrote or changed, another experiment's
    results, or scores that this run fails to make again."""
    workers: Annotated[
        Annotated[int, Field(ge=0, le=256)] | None,
        Flag(_PLACE, recorded=False, variable="UQBENCH_WORKERS"),
    ] = None
    """The number of processes that run jobs. The default is one on a CPU, and up to four for
    each GPU, as memory allows. With 0, jobs run in the main process, as they do with --no-report if
    there is nothing to train."""
    slurm: Annotated[bool, _WHERE] = False
    """Submit the jobs to a Slurm cluster and wait for them."""
    sbatch: Annotated[Names, _WHERE] = Field(default_factory=list)
    """An option to pass to sbatch, such as partition=gpu."""
    slurm_setup: Annotated[Names, _WHERE] = Field(default_factory=list)
    """A shell line to run before each Slurm job, such as 'module load cuda'."""
    array_limit: Annotated[PositiveInt | None, _WHERE] = None
    """The largest number of Slurm jobs that may run at once."""


_KEYS = sorted(Benchmark.model_fields.items(), key=lambda x: x[0] not in Benchmark.__annotations__)
FLAGS = flags_of(dict(_KEYS) | RunFlags.model_fields)


class SelectFlags(Settings):
    train: Annotated[str | None, Flag("Options", once=True)] = None
    """The inputs that have labels, in any form that `uqbench run` reads. Rows of a table that have
    none yet are left out, so one table can be the pool too."""
    pool: Annotated[Names, _WHAT, Field(min_length=1)]
    """The inputs to choose from: a folder, a table, an npz file, an image or a data set's name."""
    count: Annotated[PositiveInt, _WHAT]
    """How many inputs to choose."""
    method: Annotated[str | None, _WHAT] = None
    """The method that chooses. The default is typiclust, and from five labels a class badge."""
    out: Annotated[str | None, _WHAT] = None
    """The CSV to write. The default is standard output."""
    overwrite: Annotated[bool, _WHAT] = False
    """Replace what is in the way, even a file that you wrote or changed, or another pool's."""
    seed: Annotated[NonNegativeInt, _WHAT] = 0
    """The seed of the training and of any random choice."""
    plugin: Annotated[Names, _WHAT] = Field(default_factory=list)
    """A Python file with a method, a data set or a network of your own."""
    device: Annotated[str | None, _WHAT] = None
    """The device to compute on: cpu, cuda, cuda:N or mps. The default is cuda if there is one."""


_FOR_SELECTING = (
    "label", "text", "ignore", "classes", "independent", "root", "built_in", "skip_bad", "backbone",
    "fine_tune", "prefix", "size", "resize", "crop_fraction", "interpolation", "value_range",
    "mean", "deviation", "epochs",
)  # fmt: skip
SELECT_FLAGS = flags_of(SelectFlags.model_fields) | {name: FLAGS[name] for name in _FOR_SELECTING}


def parse_select_flags(values: dict[str, Any]) -> tuple[dict[str, Any], SelectFlags]:
    """As `parse_flags`."""
    given = given_keys(SELECT_FLAGS, values)
    for key in (key for key in ("pool", "count") if key not in given):
        raise BadInput(
            f"{spelt(key)} is missing, as in `uqbench select --pool photos --count 100`."
        )
    own = {key: given.pop(key) for key in SelectFlags.model_fields if key in given}
    return given, SelectFlags.parse(own, "The flags")


def parse_flags(values: dict[str, Any]) -> tuple[dict[str, Any], RunFlags]:
    """The benchmark's keys that were given, and the other flags."""
    device = values.get("device") and str(values["device"])  # which may be PyTorch's object
    given = given_keys(FLAGS, values | {"device": device})
    own = {key: given.pop(key) for key in RunFlags.model_fields if key in given}
    return given, RunFlags.parse(own, "The flags")


def from_here(keys: dict[str, Any]) -> dict[str, Any]:
    """A suite's paths start from its own folder, and those of flags from the current one."""

    def anchored(text: str, names: str) -> str:
        if text.lower().startswith(HUB) and names != "data":
            return HUB + anchored(text[len(HUB) :], "data")
        if names == "file" and is_address(text):
            return text
        path = Path(text).expanduser()
        if names == "file" and not path.exists() and glob.has_magic(text):
            return str(Path(glob.escape(str(Path.cwd()))) / path)
        # Otherwise it names a network, a data set, or a file in the data folder.
        own = ".py:" in text.lower() or ("/" in text and path.is_dir())
        here = {"file": True, "data": path.exists(), "network": own}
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
        if isinstance(value, dict):
            (table,) = (each for each in flag.types if hasattr(each, "model_fields"))
            value = [*table.parse(value, spelt(name)).model_dump().values()]
        if flag.about.commas and isinstance(value, list) and value:
            value = ",".join(map(str, value))
        for item in value if isinstance(value, list) else [value]:
            words += [spelt(name)] if item is True else [spelt(name), str(item)]
    return shlex.join(words)
