"""Flags, made from the fields of `Settings`. A field's docstring is its flag's help."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from pydantic.fields import FieldInfo

from uqbench.messages.errors import BadInput, unknown


@dataclass(frozen=True)
class Flag:
    """What a key's type and docstring leave unsaid about it as a flag and as an argument."""

    panel: str = "Further questions"
    """Its place in the help."""
    commas: bool = False
    """Whether a list may be written with commas. The flag of any list may be repeated."""
    may_hold_commas: bool = False
    """Whether the items of a Python list are left whole, as the names of classes must be."""
    names: Literal["", "data", "file", "network"] = ""
    """What its text names. For data, `compare` takes the object itself."""
    some: str = ""
    """If the key is true for all or else a list, the name of the flag that takes the list."""
    once: bool = False
    """Whether a repeat is refused. Otherwise the last value counts, unless it takes a list."""
    with_suite: bool = True
    """Whether it can change a suite's benchmarks. Otherwise it makes a benchmark."""
    recorded: bool = True
    """Whether it is part of the command that repeats a run."""
    variable: str | None = None
    """The environment variable that sets it for the command."""

    @classmethod
    def of(cls, field: FieldInfo) -> "Flag":
        return next((each for each in field.metadata if isinstance(each, cls)), cls())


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


def flags_of(fields: Mapping[str, FieldInfo]) -> dict[str, Declared]:
    """By name, a flag for each field that is no table, or that takes its values with commas."""
    flags = {}
    for key, field in fields.items():
        about, types = Flag.of(field), frozenset(_types(field.annotation))
        if about.some:
            flags[about.some] = Declared(
                key, f"As --{key}, for these alone.", about, types - {bool}
            )
            types = frozenset([bool])
        tables = [each for each in types if hasattr(each, "model_fields")]
        if about.commas and tables:
            types |= {list, *_types(next(iter(tables[0].model_fields.values())).annotation)}
        if about.commas or not (tables or dict in types):
            flags[key] = Declared(key, " ".join((field.description or "").split()), about, types)
    return flags


def spelt(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def given_keys(flags: Mapping[str, Declared], values: Mapping[str, Any]) -> dict[str, Any]:
    """Those that were given, as a suite would hold them."""
    given: dict[str, Any] = {}
    for name, value in values.items():
        if name not in flags:
            raise unknown("argument", name, flags)
        if value is not None and value is not False:
            flag = flags[name]
            everything = bool in flag.types and value in (True, "all")
            parsed = everything or _parsed(name, flags[flag.about.some or name], value)
            given[flag.key] = given.get(flag.key, parsed) if everything else parsed
    return given


def _parsed(name: str, flag: Declared, value: Any) -> Any:
    if isinstance(value, Mapping) and any(hasattr(each, "model_fields") for each in flag.types):
        return dict(value)
    many = isinstance(value, Sequence) and not isinstance(value, str)
    items = list(value) if many else [value]
    if flag.about.commas and (isinstance(value, str) or not flag.about.may_hold_commas):
        parts = (
            x for each in items for x in (each.split(",") if isinstance(each, str) else [each])
        )
        items = [x.strip() if isinstance(x, str) else x for x in parts if str(x).strip()]
    if not all(isinstance(x, str | int | float | os.PathLike) for x in items):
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
