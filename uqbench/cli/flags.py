"""A command's flags from their declarations. A command takes those as `**declared`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import typer

from uqbench.messages.errors import BadInput
from uqbench.messages.flags import Declared, spelt


def signature(command: Callable[..., None], flags: Mapping[str, Declared]) -> inspect.Signature:
    *parameters, _ = inspect.signature(command).parameters.values()
    for name, flag in flags.items():
        many, commas = list in flag.types, flag.about.commas
        option = typer.Option(
            spelt(name),
            help=flag.help
            + (" Separate them with commas." if commas else " May be repeated.") * many,
            metavar="NUMBER" if flag.types & {int, float} else "" if bool in flag.types else "TEXT",
            rich_help_panel=flag.about.panel,
            envvar=flag.about.variable,
        )
        kind: Any = bool if bool in flag.types else list[str] if many or flag.about.once else str
        typed, keyword = Annotated[kind | None, option], inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, keyword, default=None, annotation=typed))
    return inspect.Signature(parameters)


def joined(flags: Mapping[str, Declared], values: dict[str, Any]) -> dict[str, Any]:
    """A flag that takes commas may be repeated too."""
    for name in (x for x, value in values.items() if flags[x].about.once and value):
        if values[name][1:]:
            raise BadInput(f"{spelt(name)} takes one value. Put all of it in one folder or table.")
        values = values | {name: values[name][0]}
    with_commas = [
        x for x, value in values.items() if flags[x].about.commas and type(value) is list
    ]
    return values | {name: ",".join(values[name]) for name in with_commas}
