"""The commands that work on finished runs, with no data or model."""

import shlex
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from uqbench.cli.overwriting import Overwrite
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
    overwrite: Overwrite = False,
    **declared: Any,
) -> None:
    """Write a run's report again, merge several runs into one report, or make a paper's table.

    It needs no data or model. Runs can be merged if they were tested on the same inputs.
    """
    from uqbench.cli.flags import joined
    from uqbench.messages.flags import given_keys
    from uqbench.report import publish
    from uqbench.report.paper import FORMATS, paper_table, require_format, table_file
    from uqbench.report.publishing import publish_copy
    from uqbench.runs.folder import claim, load_run, read_record
    from uqbench.runs.identity import for_folder
    from uqbench.runs.layout import RECORD, is_own_name
    from uqbench.runs.merging import merge
    from uqbench.store.overwriting import refuse

    options = given_keys(table_flags(), joined(table_flags(), declared))
    for pair in name or ():
        old, equals, new = pair.partition("=")
        if not equals:
            raise BadInput(f"--name takes OLD=NEW, such as knn=KNN, not {pair!r}.")
        options.setdefault("names", {})[old.strip()] = new.strip()
    distinct = {folder.expanduser().resolve(): folder.expanduser() for folder in runs}
    folders = list(distinct.values())
    out = out.expanduser() if out else MERGED if folders[1:] else folders[0]
    in_place = out.resolve() in distinct and not folders[1:]
    if out.resolve() in distinct and not in_place:
        refuse({out / RECORD: "holds one of the runs to merge"}, overwrite)
    if table:
        require_format(file := table.expanduser().resolve())
        for folder in (x for x in (*distinct, out.resolve()) if file.is_relative_to(x)):
            if is_own_name(file.relative_to(folder).as_posix()):
                raise BadInput(f"{table} is a name that the run uses. Choose another --table.")
    if in_place and not (table or options):
        # The record is read first, so that a misspelt folder is not created.
        with claim(out, None, read_record(out).benchmarks, overwrite):
            publish(run := load_run(out), out, overwrite=overwrite)
        _summarise(run, out)
        return
    run = load_run(out) if in_place else merge({x: for_folder(load_run(x), out) for x in folders})
    made = paper_table(run, options) if table or options else None
    files = [table.expanduser()] if table else [out / f"{PAPER}{suffix}" for suffix in FORMATS]
    tables = [(table_file(each, overwrite), made.content_of(each)) for each in files if made]
    for each, content in tables:  # all of them, before anything is written
        each.check(content)
    if not in_place:
        publish_copy(run, out, overwrite)
        _summarise(run, out)
    for each, content in tables:
        each.write(content)
    if made:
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
    overwrite: Overwrite = False,
) -> None:
    """List a run's test inputs as CSV, to score them in another framework.

    Add a column `uncertainty` to the list, and pass it to `uqbench import`.
    """
    from uqbench.drawing.formats import csv_of_frame
    from uqbench.runs.folder import load_run
    from uqbench.runs.importing import listed_inputs
    from uqbench.store.origin import Origin
    from uqbench.store.overwriting import SingleFile

    content = csv_of_frame(listed_inputs(load_run(run)))
    if out is None:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
        return
    SingleFile(out.expanduser(), [Origin.named("inputs")], overwrite).write(content)


def import_scores(
    scores: Annotated[
        Path,
        typer.Argument(
            metavar="SCORES.csv",
            help="A table with the columns benchmark, dataset and id, as `uqbench inputs` "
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
    overwrite: Overwrite = False,
) -> None:
    """Turn scores made in another framework into a run that `report` can merge.

    Optional columns add more: seed, prediction (a class's number) or predicted_class (its name),
    and confidence (the probability of that class).
    """
    from uqbench.report.publishing import publish_copy
    from uqbench.runs.folder import load_run
    from uqbench.runs.identity import of_import
    from uqbench.runs.importing import imported_run
    from uqbench.store.origin import Origin

    like, out = like.expanduser(), out.expanduser()
    arguments = [scores, "--like", like, f"--method={method}", "--out", out]
    command = shlex.join(["uqbench", "import", *map(str, arguments)])
    run = imported_run(scores.expanduser(), load_run(like), method, command)
    # The run that it is like may have been repeated since, on more data.
    place = Origin.at(f"import of {method}", out, like)
    run.record.origins = [Origin.any_of([of_import(run.record, method), place])]
    publish_copy(run, out, overwrite)
    _summarise(run, out)
    typer.echo(f"Compare: {shlex.join(['uqbench', 'report', str(like), str(out)])}")


def _summarise(run: "Run", folder: Path) -> None:
    from uqbench.report.terminal import print_summary

    print_summary(run)
    typer.echo(f"\nReport: {folder / 'report.html'}")
