"""`uqbench new` and `uqbench check`."""

import shlex
import textwrap
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from uqbench.cli.overwriting import Overwrite
from uqbench.messages.errors import BadInput


def new(
    name: Annotated[str, typer.Argument(help="The name of the new method, such as my-idea.")],
    trained: Annotated[
        bool,
        typer.Option(
            "--trained",
            help="Write a method that trains its own network. The default is a post-hoc method, "
            "which scores the outputs of an ordinary classifier.",
        ),
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a working method that you can edit into your own.

    The file goes into the current folder, or into methods/ in a checkout of uqbench.
    """
    from uqbench.plugins.scaffold import is_found, write_method

    path = write_method(name, trained, Path(), overwrite)
    file, name = shlex.quote(str(path)), name.removesuffix(".py")
    flags = f"--methods softmax,{name}" if is_found(path.parent) else f"--plugin {file}"
    print(f"Wrote {path}. Next:\n  uqbench check {file}\n  uqbench run quick {flags}")


def check(
    target: Annotated[
        str,
        typer.Argument(
            metavar="FILE_OR_NAME",
            help="The Python file that defines the method, or the method's name.",
        ),
    ],
) -> None:
    """Test a method for common mistakes, by training it briefly on small digit images."""
    from uqbench.jobs.checks import Checker

    is_file = target.lower().endswith(".py") or len(Path(target).parts) > 1
    file = Path(target).expanduser().resolve() if is_file else None
    failures = 0
    with TemporaryDirectory(prefix="uqbench-check-") as folder:
        checker = Checker(Path(folder), (file,) if file else ())
        for broken in checker.registry.broken:
            if Path(broken.origin).resolve() == file or target.lower() in broken.names:
                print(f"{broken.origin} failed at import:\n{broken.traceback}", end="")
                raise typer.Exit(1)
        labels = checker.registry.from_files if file else [target]
        if not labels:
            raise BadInput(f"{target} defines no method: a PostHoc or a Method with a `name`.")
        for label in labels:
            results = checker.check(label)
            print(label, flush=True)
            left = len(checker.checks_of(label))
            for result in results:
                print(f"  {'FAILED' if result.failure else 'ok':6}  {result.check}", flush=True)
                if result.failure:
                    print(textwrap.indent(result.failure, " " * 10))
                failures, left = failures + bool(result.failure), left - 1
            if left:
                print(f"  The other {left} checks need this one to pass.")
    print(f"{failures} failed." if failures else "All checks passed.")
    if failures:
        raise typer.Exit(1)
