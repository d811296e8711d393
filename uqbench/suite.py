"""Suite files: their keys, and reading them."""

import tomllib
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from uqbench.errors import BadInput, unknown
from uqbench.validation import AnyCase, Table, canonical_key

MAX_SEEDS = 1000
MAX_SIZE = 4096


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _as_names(values: object) -> object:
    """Class 7 is the class named "7"."""
    assert isinstance(values, list)
    return [str(value) if type(value) is int else value for value in values]


def _canonical(table: dict[str, Any]) -> dict[str, Any]:
    return {canonical_key(key): value for key, value in table.items()}


Names = Annotated[list[str], BeforeValidator(_listed)]
ClassNames = Annotated[list[str], BeforeValidator(_as_names), BeforeValidator(_listed)]
Seeds = Annotated[int, Field(ge=1, le=MAX_SEEDS)]
Share = Annotated[float, Field(ge=0, lt=1)]


class Options(Table):
    """What a suite says about one label. Any other key is an option of the method."""

    model_config = ConfigDict(extra="allow")

    method: str | None = None
    recipe: dict[str, Any] = Field(default_factory=dict)
    tune: dict[str, Any] = Field(default_factory=dict)
    criterion: Annotated[Literal["accuracy", "auroc"], AnyCase] | None = None


class Benchmark(Table):
    train: str
    ood: Names | None = None
    near: Names = Field(default_factory=list)
    far: Names = Field(default_factory=list)
    hold_out: ClassNames | None = None
    validation_ood: str | None = None
    auxiliary: str | None = None

    validation_size: NonNegativeInt | Share = 0.1
    test_size: PositiveInt | Annotated[float, Field(gt=0, lt=1)] = 0.2
    group: str | None = None
    skip_bad: bool = False

    backbone: str | None = None
    fine_tune: bool = False
    checkpoint: str | None = None
    classes: ClassNames | None = None
    size: Annotated[int, Field(ge=1, le=MAX_SIZE)] | None = None
    resize: Annotated[Literal["crop", "squash", "pad"], AnyCase] | None = None
    mean: Annotated[list[float], BeforeValidator(_listed)] | None = None
    deviation: Annotated[list[PositiveFloat], BeforeValidator(_listed)] | None = None

    epochs: PositiveInt | None = None
    recipe: Annotated[dict[str, Any], AfterValidator(_canonical)] = Field(default_factory=dict)
    methods: Names | None = None
    seeds: Seeds | None = None
    options: dict[str, Options] = Field(default_factory=dict)
    map_extent: Annotated[list[float], Field(min_length=4, max_length=4)] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.epochs and self.recipe.get("epochs", self.epochs) != self.epochs:
            raise ValueError("`epochs` and `recipe.epochs` differ. Keep one.")
        for name in set(self.near) & set(self.far):
            raise ValueError(f"{name!r} cannot be both near and far.")
        return self


class Suite(Table):
    seeds: Seeds = 1
    methods: Names | None = None
    skip_missing_data: bool = False
    options: dict[str, Options] = Field(default_factory=dict)
    benchmarks: Annotated[dict[str, Benchmark], Field(min_length=1)]
    slurm: dict[str, Any] = Field(default_factory=dict)


def built_in_suites() -> dict[str, Path]:
    folder = Path(str(resources.files("uqbench.benchmarks")))
    return {file.stem: file for file in sorted(folder.glob("*.toml"))}


def default_methods() -> list[str]:
    """The methods of a suite that names none: those of the default suite."""
    return read_suite(built_in_suites()["quick"]).methods or []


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
    return Suite.parse(values, str(path))
