"""Suite files: their keys, and reading them."""

import json
import tomllib
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from uqbench.experiment.references import Reference
from uqbench.messages.errors import BadInput, unknown
from uqbench.messages.validation import AnyCase, Settings, canonical_key

MAX_SEEDS = 1000
MAX_SIZE = 4096
MAX_DEPTH = 32


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _as_names(values: object) -> object:
    """Class 7 is the class named "7"."""
    assert isinstance(values, list)
    return [str(value) if type(value) is int else value for value in values]


def _none_if_false(table: object) -> object:
    return {} if table is False else table


def _canonical(table: dict[str, Any]) -> dict[str, Any]:
    return {canonical_key(key): value for key, value in table.items()}


Names = Annotated[list[str], BeforeValidator(_listed)]
ClassNames = Annotated[list[str], BeforeValidator(_as_names), BeforeValidator(_listed)]
Seeds = Annotated[int, Field(ge=1, le=MAX_SEEDS)]
Share = Annotated[float, Field(ge=0, lt=1)]


class Options(Settings):
    """What a suite says about one label. Any other key is an option of the method."""

    model_config = ConfigDict(extra="allow")

    method: str | None = None
    like: str | None = None
    recipe: dict[str, Any] = Field(default_factory=dict)
    tune: Annotated[dict[str, Any], BeforeValidator(_none_if_false)] = Field(default_factory=dict)
    """Given, even as `false`, it takes the place of the method's published grid."""
    criterion: Annotated[Literal["accuracy", "auroc"], AnyCase] | None = None


class Benchmark(Settings):
    train: str
    validation: str | None = None
    test: str | None = None
    root: str | None = None
    ood: Names | None = None
    near: Names = Field(default_factory=list)
    far: Names = Field(default_factory=list)
    hold_out: ClassNames | None = None
    validation_ood: str | None = None
    auxiliary: str | None = None
    shift: Names = Field(default_factory=list)
    corruptions: bool | Names = False
    soft_labels: str | None = None

    validation_size: NonNegativeInt | Share = 0.1
    test_size: PositiveInt | Annotated[float, Field(gt=0, lt=1)] = 0.2
    group: str | None = None
    skip_bad: bool = False

    backbone: str | None = None
    fine_tune: bool = False
    validation_apart: bool = False
    checkpoint: Annotated[Names, Field(min_length=1)] | None = None
    classes: ClassNames | None = None
    size: Annotated[int, Field(ge=1, le=MAX_SIZE)] | None = None
    resize: Annotated[Literal["crop", "squash", "pad"], AnyCase] | None = None
    crop_fraction: Annotated[float, Field(ge=0.1, le=1)] | None = None
    interpolation: (
        Annotated[Literal["nearest", "bilinear", "bicubic", "lanczos"], AnyCase] | None
    ) = None
    value_range: Annotated[list[FiniteFloat], Field(min_length=2, max_length=2)] | None = None
    mean: Annotated[list[float], BeforeValidator(_listed)] | None = None
    deviation: Annotated[list[PositiveFloat], BeforeValidator(_listed)] | None = None

    epochs: PositiveInt | None = None
    recipe: Annotated[dict[str, Any], AfterValidator(_canonical)] = Field(default_factory=dict)
    methods: Names | None = None
    seeds: Seeds | None = None
    options: dict[str, Options] = Field(default_factory=dict)
    map_extent: Annotated[list[float], Field(min_length=4, max_length=4)] | None = None
    plot_features: bool = False
    references: Annotated[list[Reference], BeforeValidator(_listed)] = Field(default_factory=list)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.epochs and self.recipe.get("epochs", self.epochs) != self.epochs:
            raise ValueError("`epochs` and `recipe.epochs` differ. Keep one.")
        if self.value_range and self.value_range[0] >= self.value_range[1]:
            raise ValueError("`value_range` goes from the value for black up to that for white.")
        for name in set(self.near) & set(self.far):
            raise ValueError(f"{name!r} cannot be both near and far.")
        return self


class Suite(Settings):
    seeds: Seeds = 1
    methods: Names | None = None
    skip_missing_data: bool = False
    options: dict[str, Options] = Field(default_factory=dict)
    include: Names = Field(default_factory=list)
    benchmarks: dict[str, Benchmark] = Field(default_factory=dict)
    slurm: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not (self.benchmarks or self.include):
            raise ValueError("It has no `benchmarks`. Add a table such as [benchmarks.mine].")
        return self


def built_in_suites() -> dict[str, Path]:
    folder = Path(str(resources.files("uqbench.benchmarks")))
    return {file.stem: file for file in sorted(folder.glob("*.toml"))}


def _defaults() -> dict[str, Any]:
    return json.loads((resources.files("uqbench.benchmarks") / "default_methods.json").read_bytes())


def default_methods(own_data: bool) -> list[str]:
    """The methods of a suite that names none."""
    return _defaults()["own data" if own_data else "built-in data"]


def frozen_options() -> dict[str, dict[str, Any]]:
    """By method, the options that suit a frozen backbone on the user's own files."""
    return _defaults()["options on frozen features"]


def find_suite(name: str) -> Path:
    built_in = built_in_suites()
    if name.lower() in built_in:
        return built_in[name.lower()]
    path = Path(name).expanduser()
    if path.is_file():
        return path.absolute()
    if path.suffix or len(path.parts) > 1:
        raise BadInput(f"There is no suite file {path}.")
    raise unknown("suite", name, built_in)


def read_suite(path: Path) -> Suite:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise BadInput(f"{path} cannot be read as TOML in UTF-8: {error}") from error
    except RecursionError:
        values = None
    if values is None or _too_deep(values):
        raise BadInput(f"{path} nests its tables or lists more than {MAX_DEPTH} deep.")
    return _with_included(Suite.parse(values, str(path)), path)


def _too_deep(value: object, room: int = MAX_DEPTH) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(room == 0 or _too_deep(each, room - 1) for each in inner)


def _with_included(suite: Suite, path: Path) -> Suite:
    """Included benchmarks come first. They keep their methods and seeds unless `suite` sets any."""
    built_in, benchmarks = built_in_suites(), []
    for name in dict.fromkeys(name.lower() for name in suite.include):
        if name not in built_in:
            raise unknown("built-in suite to include:", name, built_in)
        other = read_suite(built_in[name])
        for key, spec in other.benchmarks.items():
            kept = {
                field: getattr(suite, field)
                if field in suite.model_fields_set
                else getattr(spec, field) or getattr(other, field)
                for field in ("methods", "seeds")
            }
            benchmarks.append((key, spec.model_copy(update=kept)))
    joined: dict[str, Benchmark] = {}
    for key, spec in [*benchmarks, *suite.benchmarks.items()]:
        if joined.setdefault(key, spec) is not spec:
            raise BadInput(f"{path}: with what it includes, two benchmarks are named {key!r}.")
    return suite.model_copy(update={"include": [], "benchmarks": joined})
