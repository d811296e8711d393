"""`uqbench run`."""

from typing import Annotated, Any

import typer


def flags() -> dict[str, Any]:
    from uqbench.experiment.flags import FLAGS

    return FLAGS


def run(
    suite: Annotated[
        str | None,
        typer.Argument(
            help="A built-in suite (see `uqbench list`) or a TOML file that describes one."
        ),
    ] = None,
    **declared: Any,
) -> None:
    """Train and score a suite's methods, and write a report.

    Name a suite, as in `uqbench run quick`, or give your own data with --train.

    To resume an interrupted run, repeat the command.
    """
    from uqbench.api.running import start
    from uqbench.cli.flags import joined

    if not start(suite, joined(flags(), declared))[0]:
        raise typer.Exit(1)
