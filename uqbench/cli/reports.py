"""The commands that work on finished runs, with no data or model."""

import shlex
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from uqbench.messages.errors import BadInput

if TYPE_CHECKING:
    from uqbench.runs.run import Run

MERGED, PAPER = Path("reports/merged"), "paper/table"
_paper = partial(typer.Option, rich_help_panel="A table for a paper")


def table_flags() -> dict[str, Any]:
    from uqbench.messages.flags import flags_of
    from uqbench.report.paper import TableOptions

    return flags_of(TableOptions.model_fields)


def report(
    runs: Annotated[
        list[Path],
        typer.Argument(metavar="RUN...", help="The folder of each run, such as reports/quick."),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help=f"The folder to write the report to. By default one run is reported in its own "
            f"folder, and several in {MERGED}.",
        ),
    ] = None,
    table: Annotated[
        Path | None,
        _paper(
            metavar="FILE",
            help="The .tex, .md or .csv file to write the table to. With only other flags of this "
            f"group, all three go to {PAPER} in the run's folder.",
        ),
    ] = None,
    name: Annotated[
        list[str] | None,
        _paper(
            metavar="OLD=NEW",
            help="What to call a method, set, metric or benchmark, as in knn=KNN. May be repeated.",
        ),
    ] = None,
    **declared: Any,
) -> None:
    """Write a run's report again, merge several runs into one report, or make a paper's table.

    It needs no data or model. Runs can be merged if they were tested on the same inputs.
    """
    from uqbench.cli.flags import joined
    from uqbench.messages.flags import given_keys
    from uqbench.report.paper import FORMATS, paper_table, require_format
    from uqbench.runs.folder import claim, load_run, read_record
    from uqbench.runs.layout import is_own_name
    from uqbench.runs.merging import merge

    options = given_keys(table_flags(), joined(table_flags(), declared))
    for pair in name or ():
        old, equals, new = pair.partition("=")
        if not equals:
            raise BadInput(f"--name takes OLD=NEW, such as knn=KNN, not {pair!r}.")
        options.setdefault("names", {})[old.strip()] = new.strip()
    distinct = {folder.expanduser().resolve(): folder.expanduser() for folder in runs}
    folders = list(distinct.values())
    out = out.expanduser() if out else MERGED if folders[1:] else folders[0]
    if (in_place := out.resolve() in distinct) and folders[1:]:
        raise BadInput(f"The merged report would replace the run in {out}. Choose another --out.")
    if table:
        require_format(file := table.expanduser().resolve())
        for folder in (x for x in (*distinct, out.resolve()) if file.is_relative_to(x)):
            if is_own_name(file.relative_to(folder).as_posix()):
                raise BadInput(f"{table} is a name that the run uses. Choose another --table.")
    if in_place and not (table or options):
        read_record(out)  # so that a misspelt folder is not created
        with claim(out):
            _publish(load_run(out), out)
        return
    run = load_run(out) if in_place else merge({folder: load_run(folder) for folder in folders})
    made = paper_table(run, options) if table or options else None
    if not in_place:
        with claim(out):
            _publish(run, out)
    if made:
        files = [table] if table else [out / f"{PAPER}{suffix}" for suffix in FORMATS]
        for each in files:
            made.save(each)
        typer.echo(f"{made.markdown()}\nTable: {', '.join(map(str, files))}")


def inputs(
    run: Annotated[
        Path, typer.Argument(metavar="RUN", help="The run's folder, such as reports/quick.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The CSV file to create. By default the list is printed."
        ),
    ] = None,
) -> None:
    """List a run's test inputs as CSV, to score them in another framework.

    Add a column `uncertainty` to the list, and pass it to `uqbench import`.
    """
    from uqbench.drawing.formats import csv_of_frame
    from uqbench.runs.folder import load_run
    from uqbench.runs.importing import listed_inputs
    from uqbench.store.files import write_bytes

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
        typer.Argument(
            metavar="SCORES.csv",
            help="A CSV file with the columns benchmark, dataset and id, as `uqbench inputs` "
            "lists them, and uncertainty, where higher means less trust.",
        ),
    ],
    like: Annotated[
        Path,
        typer.Option(metavar="RUN", help="The folder of the run whose test inputs you scored."),
    ],
    method: Annotated[
        str, typer.Option(metavar="NAME", help="The name that reports give to your method.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write the new run to.")],
) -> None:
    """Turn scores made in another framework into a run that `report` can merge.

    Optional columns add more: seed, prediction (a class's number) or predicted_class (its name),
    and confidence (the probability of that class).
    """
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
