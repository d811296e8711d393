"""`uqbench.run`: the command of that name, from Python."""

import glob
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uqbench.experiment.schema import Benchmark, Suite, built_in_suites, find_suite, read_suite
from uqbench.messages.errors import BadInput, unknown

if TYPE_CHECKING:
    from uqbench.report.notebook import ReportedRun
    from uqbench.runs.run import Run

# The flags that are keys of a benchmark: those that make one, and those that fit any suite.
DATA_FLAGS = (
    "train",
    "validation",
    "test",
    "ood",
    "hold_out",
    "validation_ood",
    "auxiliary",
    "group",
)
FOR_ANY_SUITE = (
    "root", "skip_bad", "backbone", "fine_tune", "checkpoint", "classes", "size", "resize",
    "crop_fraction", "interpolation", "value_range", "mean", "deviation", "epochs",
    "validation_apart", "shift", "corruptions", "soft_labels",
)  # fmt: skip
RECORDED = ("methods", "seeds", "max_steps", "plugin", "device", "threads", "out")
OTHERS = ("force", "dry_run", "workers", "slurm", "sbatch", "slurm_setup", "array_limit")
WITH_COMMAS = {
    "hold_out": str, "classes": str, "mean": float, "deviation": float, "methods": str,
    "force": str, "value_range": float, "corruptions": str, "corruption": str,
}  # fmt: skip
REPEATED = ("ood", "shift", "checkpoint", "plugin", "sbatch", "slurm_setup")
COUNTS = {"seeds": 1000, "max_steps": 2**62, "threads": 1024, "array_limit": 2**31}


def run(suite: str | os.PathLike[str] | None = None, **flags: Any) -> "ReportedRun | None":
    """Run a suite, or the data that `train` names, and write its report.

    Each flag of `uqbench run` is a keyword: `run("quick", seeds=3, methods=["softmax", "duq"])`.
    Jobs run in this process unless `workers` is given. A job that fails is listed in the result's
    `record.problems`. With `dry_run` there is no result.
    """
    from uqbench.api.handed import own_randomness
    from uqbench.report.notebook import ReportedRun

    # A worker starts by importing the main script, which few scripts are written for.
    with own_randomness():
        _, result = start(suite, {"workers": 0} | flags)
    return None if result is None else ReportedRun.of(result)


def start(suite: str | os.PathLike[str] | None, flags: dict[str, Any]) -> tuple[bool, "Run | None"]:
    """Whether nothing failed, and the run."""
    given = _normalised(flags)
    keys = {key: given[key] for key in (*DATA_FLAGS, *FOR_ANY_SUITE) if key in given}
    name, loaded, base = _suite(None if suite is None else os.fspath(suite), keys)
    for spec in loaded.benchmarks.values() if "max_steps" in given else ():
        spec.recipe = spec.recipe | {"max_steps": given["max_steps"]}
    cluster: list[Any] = [
        given.get("sbatch", []),
        given.get("slurm_setup", []),
        given.get("array_limit"),
    ]
    if any(cluster) and "slurm" not in given:
        raise BadInput("--sbatch, --slurm-setup and --array-limit go with --slurm.")
    if given.get("methods") == []:
        raise BadInput("--methods names no method.")

    from uqbench.api.launch import launch  # which imports torch, and so comes after quick errors
    from uqbench.jobs.placement import Placement, slurm_settings
    from uqbench.jobs.plan import Request

    request = Request(
        name,
        loaded,
        base,
        _command(suite, given),
        given.get("methods"),
        given.get("seeds"),
        tuple(map(Path, given.get("plugin", ()))),
        tuple(given.get("force", ())),
    )
    slurm = slurm_settings(loaded.slurm, *cluster) if "slurm" in given else None
    placement = Placement(given.get("device"), given.get("workers"), given.get("threads"), slurm)
    out = Path(given.get("out") or Path("reports") / name).expanduser()
    return launch(request, placement, out, "dry_run" in given)


def _normalised(flags: dict[str, Any]) -> dict[str, Any]:
    """Those that were given, with paths as text and lists as lists."""
    known = (*DATA_FLAGS, *FOR_ANY_SUITE, *RECORDED, *OTHERS, "corruption")
    given: dict[str, Any] = {}
    for key, value in flags.items():
        if key not in known:
            raise unknown("argument", key, known)
        if value is None or value is False:
            continue
        if key == "corruptions" and value in (True, "all"):
            given[key] = True
            continue
        many = isinstance(value, Sequence) and not isinstance(value, str)
        items = [
            os.fspath(x) if isinstance(x, os.PathLike) else x for x in (value if many else [value])
        ]
        if key in WITH_COMMAS:
            if not all(isinstance(item, str | int | float) for item in items):
                raise BadInput(f"`{key}` takes names or numbers. uqbench.compare takes objects.")
            texts = [str(item) for item in items]
            parts = (
                texts if many and key not in ("force", "corruption") else ",".join(texts).split(",")
            )
            try:
                items = [WITH_COMMAS[key](part.strip()) for part in parts if part.strip()]
            except ValueError:
                raise BadInput(f"--{key} takes numbers with commas, not {value!r}.") from None
        if key in COUNTS and not (type(value) is int and 1 <= value <= COUNTS[key]):
            raise BadInput(
                f"`{key}` must be a whole number from 1 to {COUNTS[key]}, not {value!r}."
            )
        listed = many or key in WITH_COMMAS or key in REPEATED
        given[key] = items if listed else str(value) if key == "device" else items[0]
    if kinds := given.pop("corruption", None):
        given["corruptions"] = kinds
    return given


def _suite(name: str | None, keys: dict[str, Any]) -> tuple[str, Suite, Path]:
    """The run's name, its suite with the flags applied, and the folder that paths start from."""
    if name is None:
        if "train" not in keys:
            raise BadInput("Name a suite, as in `uqbench run quick`, or your data with --train.")
        spec = Benchmark.parse(keys, "The flags")
        name = Path(os.path.abspath(spec.train)).stem or "data"  # noqa: PTH100 (keeps links)
        return name, Suite(benchmarks={name: spec}), Path.cwd()
    for key in keys.keys() & set(DATA_FLAGS):
        raise BadInput(f"--{key.replace('_', '-')} cannot go with a suite. Put it in the suite.")
    path = find_suite(name)
    suite, base = read_suite(path), path.parent
    if (anchored := _from_here(keys)) != keys and name.lower() in built_in_suites():
        base = Path.cwd()  # a built-in suite has no files of its own
    else:
        keys = anchored
    for benchmark, spec in suite.benchmarks.items():
        values = spec.model_dump(exclude_unset=True) | keys
        if "epochs" in keys:
            values.get("recipe", {}).pop("epochs", None)
        suite.benchmarks[benchmark] = Benchmark.parse(values, "The flags")
    return path.stem, suite, base


def _from_here(keys: dict[str, Any]) -> dict[str, Any]:
    """A suite's paths start from its own folder, and those of flags from the current one."""

    def absolute(text: str) -> str:
        return str(Path(text).expanduser().absolute())

    paths: dict[str, Any] = {key: absolute(keys[key]) for key in keys.keys() & {"root"}}
    if ".py:" in str(keys.get("backbone")).lower():
        paths["backbone"] = absolute(keys["backbone"])

    def if_here(text: str) -> str:
        """Or else it names a data set, or a file in the data folder."""
        return absolute(text) if Path(absolute(text)).exists() else text

    if "shift" in keys:
        paths["shift"] = [*map(if_here, keys["shift"])]
    if "soft_labels" in keys:
        paths["soft_labels"] = if_here(keys["soft_labels"])
    if "checkpoint" in keys:
        here = Path(glob.escape(str(Path.cwd())))
        paths["checkpoint"] = [
            absolute(each) if Path(absolute(each)).exists() else str(here / Path(each).expanduser())
            for each in keys["checkpoint"]
        ]
    return keys | paths


def _command(suite: str | os.PathLike[str] | None, given: dict[str, Any]) -> str:
    """The command that repeats the run, without the flags that only say where or how it ran."""
    words = ["uqbench", "run", *([] if suite is None else [os.fspath(suite)])]
    for name in (*DATA_FLAGS, *FOR_ANY_SUITE, *RECORDED):
        flag, value = f"--{name.replace('_', '-')}", given.get(name, [])
        if name == "corruptions" and value is not True:
            flag = "--corruption"
        if name in WITH_COMMAS and isinstance(value, list) and value:
            value = ",".join(map(str, value))
        for item in value if isinstance(value, list) else [value]:
            words += [flag] if item is True else [flag, str(item)]
    return shlex.join(words)
