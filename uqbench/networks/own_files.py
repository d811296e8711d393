"""Networks from the user's own Python files, named as "nets.py:resnet20"."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from torch import nn

from uqbench.messages.errors import BadInput, unknown
from uqbench.store.code import CodeHash, module_source
from uqbench.store.importing import as_on_disk, import_file

_CLASSES = re.compile(r"(n|nb|num)_?(class(es)?|labels|out(put)?s?)|classes|out_(dim|features)")


def file_part(name: str) -> str | None:
    """The file that a backbone's name starts with, if it does."""
    if name.lower().endswith(".py"):
        raise BadInput(f"Name the function or class too, as in {name}:resnet20.")
    file = name.rpartition(":")[0]
    return file if file.lower().endswith(".py") else None


@cache  # a process imports a file once, so it must hash it once too
def code_of(file: Path) -> CodeHash:
    if not file.is_file():
        raise BadInput(f"There is no file {file}, which `backbone` names.")
    try:
        with as_on_disk(file):
            return module_source(import_file(file))
    except (Exception, SystemExit) as error:
        advice = ' Put whatever should not run on import under `if __name__ == "__main__":`.'
        advice *= not isinstance(error, ImportError | SyntaxError)
        raise BadInput(
            f"{file} failed at import: {type(error).__name__}: {error}.{advice}"
        ) from error


def create(file: Path, name: str, classes: int) -> nn.Module:
    code_of(file)
    module, member = import_file(file), name.rpartition(":")[2]
    if not callable(factory := getattr(module, member, None)):
        known = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise unknown(f"function or class in {file.name}:", member, known)
    try:
        network = _called(factory, classes)
    except Exception as error:
        raise BadInput(
            f"{name} failed when called with the number of classes, {classes}: "
            f"{type(error).__name__}: {error}"
        ) from error
    if not isinstance(network, nn.Module):
        raise BadInput(f"{name} must return an nn.Module, not a {type(network).__name__}.")
    return network.float()  # as its inputs are, and as training needs


def _called(factory: Callable[..., Any], classes: int) -> Any:
    """The number of classes must not land in some other parameter, such as a width."""
    parameters = inspect.signature(factory).parameters
    if named := [key for key in parameters if _CLASSES.fullmatch(key)]:
        return factory(**{named[0]: classes})
    kinds = {each.kind for each in parameters.values()}
    positional = [each for each in parameters.values() if each.kind <= each.VAR_POSITIONAL]
    if positional and positional[0].default is inspect.Parameter.empty:
        return factory(classes)
    if inspect.Parameter.VAR_KEYWORD in kinds:
        return factory(num_classes=classes)  # as torchvision's functions take it
    network = factory()
    if positional and _last_width(network) != classes:
        with suppress(Exception):
            other = factory(classes)
            return other if _last_width(other) == classes else network
    return network


def _last_width(network: Any) -> int | None:
    layers = network.modules() if isinstance(network, nn.Module) else ()
    return next(
        (each.out_features for each in [*layers][::-1] if isinstance(each, nn.Linear)), None
    )
