"""The `uqbench` command. Commands import what they need when they run, so `--help` is quick."""

import io
import os
import sys
from collections.abc import Callable
from functools import wraps

import typer

from uqbench.cli import authoring, caching, listing, reports, running, shipping
from uqbench.messages.errors import BadInput

app = typer.Typer(
    help="Compare uncertainty methods for classifiers. To start, try `uqbench run quick`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _register(name: str, command: Callable[..., None]) -> None:
    @app.command(name)
    @wraps(command)
    def without_tracebacks(*args: object, **kwargs: object) -> None:
        try:
            command(*args, **kwargs)
        except BrokenPipeError:
            raise  # typer ends quietly on it
        except (BadInput, OSError) as error:
            print(f"Error: {error}", file=sys.stderr)
            bad_input = isinstance(error, BadInput | PermissionError)
            raise typer.Exit(2 if bad_input else 1) from None


_register("run", running.run)
_register("report", reports.report)
_register("list", listing.list_everything)
_register("new", authoring.new)
_register("check", authoring.check)
_register("export", shipping.export)
_register("predict", shipping.predict)
_register("inputs", reports.inputs)
_register("import", reports.import_scores)
_register("cache", caching.cache)


def main() -> None:
    # OpenMP's threads spin while they wait, and so starve each other beside any busy process.
    if not os.environ.keys() & {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME"}:
        # Not to spin at all slows small networks on an idle machine, so GNU's may do so briefly.
        os.environ.update(OMP_WAIT_POLICY="PASSIVE", GOMP_SPINCOUNT="1000")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a redirect on Windows is not UTF-8
    app(prog_name="uqbench")
