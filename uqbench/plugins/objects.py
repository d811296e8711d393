"""Methods that a Python caller gives as objects, such as those defined in a notebook."""

import copy
import inspect
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from uqbench.interface.method import Method
from uqbench.interface.options import resolve_options
from uqbench.messages.errors import BadInput
from uqbench.plugins.registry import Registry, check_plugin
from uqbench.store.code import CodeHash
from uqbench.store.files import digest

MethodLike = str | Method | type[Method]
YOURS = " (yours)"
"""Follows the name of a class that is given beside a built-in method of that name."""


def with_methods(
    registry: Registry, methods: Iterable[MethodLike] | Mapping[str, MethodLike]
) -> tuple[Registry, dict[str, dict[str, Any]]]:
    """A registry that knows them all, and by label what a suite would say about each."""
    registry = copy.copy(registry)
    registry.methods, registry.hashes = dict(registry.methods), dict(registry.hashes)
    originals = list(methods.values() if isinstance(methods, Mapping) else methods)
    given = list(map(_instance, originals))
    labels = list(methods) if isinstance(methods, Mapping) else _labels(given)
    tables: dict[str, dict[str, Any]] = {}
    for label, method, original in zip(labels, given, originals, strict=True):
        # An instance keeps its options. A class, like a name, takes its published grid.
        settled = method is original
        if isinstance(method, str):
            tables[label] = {} if label == method else {"like": method}
        elif registry.methods.get(method.name.lower()) is type(method):
            tables[label] = {"method": method.name, **(method.options if settled else {})}
        else:
            name = label.replace("@", " at ")
            name += YOURS if name.lower() in registry.methods else ""
            kind = registry.methods[name.lower()] = _like(method, name)
            registry.hashes[kind] = CodeHash(_code(type(method)), ())
            tables[label] = {"method": name} | ({"tune": {}} if settled else {})
    return registry, tables


def clash_warnings(registry: Registry, names: Iterable[str]) -> list[str]:
    """For those of these names under which a plugin has taken the place of a built-in."""
    return [
        f"{name} is your plugin in {file} here, and not the built-in one. To have both, rename it."
        for name in dict.fromkeys(names)
        if (file := registry.replaced.get(name.lower()))
    ]


def _instance(given: Any) -> str | Method:
    if inspect.isclass(given) and issubclass(given, Method):
        try:
            return given()
        except TypeError as error:
            raise BadInput(
                f"Pass an instance of {given.__name__}, not the class: {error}."
            ) from error
    if not isinstance(given, str | Method):
        raise BadInput(
            f"A method is a name, or an instance of a subclass of uqbench.PostHoc, not {given!r}."
        )
    return given


def _labels(given: list[str | Method]) -> list[str]:
    """Each one's name, with the options that tell it from another of that name."""
    names = [
        each if isinstance(each, str) else vars(type(each)).get("name") or type(each).__name__
        for each in given
    ]
    labels: list[str] = []
    for name, method in zip(names, given, strict=True):
        alike = [other for own, other in zip(names, given, strict=True) if own == name]
        if isinstance(method, Method) and alike[1:]:
            others = [_settings(each, method) for each in alike]
            settings = _settings(method, method).items()
            own = [f"{k}={v!r}" for k, v in settings if any(each.get(k) != v for each in others)]
            name = f"{name}({', '.join(own) or len(labels) + 1})"
        labels.append(name)
    return labels


def _settings(method: str | Method, like: Method) -> dict[str, Any]:
    """Its options and plain attributes. Those of a name are the defaults of `like`."""
    if isinstance(method, str):
        return resolve_options(type(like), {}, method)
    plain = {k: v for k, v in vars(method).items() if isinstance(v, bool | int | float | str)}
    return plain | method.options


def _like(method: Method, name: str) -> type[Method]:
    """A class whose instances start as copies of this one, whatever its own `__init__` takes."""

    def __init__(self: Method, **options: Any) -> None:
        vars(self).update(copy.deepcopy(vars(method)))
        vars(self).update(resolve_options(type(self), method.options | options, repr(name)))

    body = {"name": "given", "__init__": __init__, "__module__": type(method).__module__}
    kind: type[Method] = type(type(method).__name__, (type(method),), body)
    try:
        check_plugin(kind)
    except TypeError as error:
        raise BadInput(f"{name}: {error}") from error
    kind.name = name
    return kind


def _code(kind: type) -> str:
    with suppress(OSError, TypeError):
        return digest(inspect.getsource(kind))
    functions = [value.__code__ for value in vars(kind).values() if inspect.isfunction(value)]
    constants = [c for code in functions for c in code.co_consts if not inspect.iscode(c)]
    return digest([(code.co_code.hex(), code.co_names) for code in functions], repr(constants))
