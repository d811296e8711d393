"""`uqbench run`, whose flags are made from their declarations."""

import inspect
from typing import Annotated, Any

import typer


def run(**given: Any) -> None:
    """Train and score a suite's methods, and write a report.

    Name a suite, as in `uqbench run quick`, or give your own data with --train.
    To resume an interrupted run, repeat the command.
    """
    from uqbench.api.running import start
    from uqbench.experiment.flags import FLAGS

    suite = given.pop("suite")
    for name, value in given.items():
        if isinstance(value, list) and FLAGS[name].about.commas:
            given[name] = ",".join(value)
    if not start(suite, given)[0]:
        raise typer.Exit(1)


def signature() -> inspect.Signature:
    from uqbench.experiment.flags import FLAGS, spelt

    about = "A built-in suite (see `uqbench list`) or a TOML file that describes one."
    types: dict[str, Any] = {"suite": Annotated[str | None, typer.Argument(help=about)]}
    for name, flag in FLAGS.items():
        many = list in flag.types
        how = " Separate them with commas." if flag.about.commas else " May be repeated."
        option = typer.Option(
            spelt(name),
            help=flag.help + how * many,
            metavar="NUMBER" if flag.types & {int, float} else None,
            rich_help_panel=flag.about.panel,
            envvar=flag.about.variable,
        )
        kind = bool if bool in flag.types else list[str] if many else str
        types[name] = Annotated[kind | None, option]
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Signature(
        [inspect.Parameter(name, keyword, default=None, annotation=x) for name, x in types.items()]
    )
