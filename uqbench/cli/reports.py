"""The commands that work on finished runs, with no data or model."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from uqbench.errors import BadInput

if TYPE_CHECKING:
    from uqbench.runs.run import Run

MERGED = Path("reports/merged")


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="The folders of runs.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help=f"Default: a single run's own folder, else {MERGED}."),
    ] = None,
) -> None:
    """Write a run's report again, or merge several runs into one report."""
    from uqbench.runs.folder import claim, load_run, read_record
    from uqbench.runs.merging import merge

    distinct = {folder.expanduser().resolve(): folder.expanduser() for folder in runs}
    folders = list(distinct.values())
    out = out.expanduser() if out else MERGED if folders[1:] else folders[0]
    if out.resolve() not in distinct:
        run = merge({folder: load_run(folder) for folder in folders})
        with claim(out):
            _publish(run, out)
        return
    if folders[1:]:
        raise BadInput(f"The merged report would replace the run in {out}. Choose another --out.")
    read_record(out)  # so that a misspelt folder is not created
    with claim(out):
        _publish(load_run(out), out)


def inputs(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a run.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new CSV. Default: standard output.")
    ] = None,
) -> None:
    """List a run's test inputs as CSV, to score them in another framework."""
    from uqbench.report.formats import csv_of_frame
    from uqbench.runs.folder import load_run
    from uqbench.runs.importing import listed_inputs
    from uqbench.storage import write_bytes

    if out and out.expanduser().exists():
        raise BadInput(f"{out} exists, and may hold your scores. Choose another --out.")
    content = csv_of_frame(listed_inputs(load_run(run)))
    if out is None:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
        return
    try:
        write_bytes(out.expanduser(), content)
    except OSError as error:
        raise BadInput(f"Cannot write {out}: {error.strerror}.") from error


def import_scores(
    scores: Annotated[
        Path,
        typer.Argument(metavar="SCORES.csv", help="Has benchmark, dataset, id and uncertainty."),
    ],
    like: Annotated[Path, typer.Option(metavar="RUN", help="The run whose inputs were scored.")],
    method: Annotated[str, typer.Option(metavar="NAME", help="The label for these scores.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder of the new run.")],
) -> None:
    """Turn scores made in another framework into a run that `report` can merge."""
    from uqbench.runs.folder import claim, load_run, read_record
    from uqbench.runs.importing import imported_run
    from uqbench.runs.layout import RECORD

    like, out = like.expanduser(), out.expanduser()
    arguments = [scores, "--like", like, f"--method={method}", "--out", out]
    command = shlex.join(["uqbench", "import", *map(str, arguments)])
    run = imported_run(scores.expanduser(), load_run(like), method, command)
    with claim(out):
        there = read_record(out).benchmarks.values() if (out / RECORD).exists() else ()
        if out.samefile(like) or any(label != method for each in there for label in each.methods):
            raise BadInput(f"The import would replace the run in {out}. Choose another --out.")
        _publish(run, out)
    typer.echo(f"Compare: {shlex.join(['uqbench', 'report', str(like), str(out)])}")


def _publish(run: "Run", folder: Path) -> None:
    from uqbench.report import publish
    from uqbench.report.terminal import print_summary

    publish(run, folder)
    print_summary(run)
    typer.echo(f"\nReport: {folder / 'report.html'}")
