"""The flags of `uqbench report` that ask for a paper's table."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from uqbench.messages.errors import BadInput

if TYPE_CHECKING:
    from uqbench.report.paper import PaperTable

DEFAULT_STEM = "paper/table"
_flag = partial(typer.Option, rich_help_panel="A table for a paper")

TableFile = Annotated[
    Path | None,
    _flag(
        metavar="FILE",
        help="The .tex, .md or .csv file to write the table to. With only other flags of this "
        f"group, all three go to {DEFAULT_STEM} in the run's folder.",
    ),
]
Layout = Annotated[
    str | None, _flag(help="With openood, the table has the columns and figures of OpenOOD's.")
]
Benchmarks = Annotated[str | None, _flag(help="The benchmarks to set side by side, with commas.")]
Methods = Annotated[str | None, _flag(help="The methods, with commas, in the order of the rows.")]
Metrics = Annotated[
    str | None, _flag(help="The metrics, with commas and in order. The default is accuracy,auroc.")
]
Sets = Annotated[
    str | None,
    _flag(help="The OoD sets, with commas and in order. near, far and all stand for their means."),
]
Renames = Annotated[
    list[str] | None,
    _flag(
        "--name",
        metavar="OLD=NEW",
        help="What to call a method, set, metric or benchmark, such as knn=KNN. May be repeated.",
    ),
]
Percent = Annotated[bool, _flag("--percent", help="Give shares in percent.")]
Decimals = Annotated[int | None, _flag(help="The number of digits after the point.")]
Spread = Annotated[
    str | None, _flag(help="What follows each mean: deviation (over seeds), interval or none.")
]


def table_options(flags: dict[str, Any]) -> dict[str, Any]:
    """Those that were given."""
    given = {key: value for key, value in flags.items() if value is not None and value is not False}
    if pairs := given.pop("names", None):
        for pair in (pair for pair in pairs if "=" not in pair):
            raise BadInput(f"--name takes OLD=NEW, such as knn=KNN, not {pair!r}.")
        given["names"] = dict([part.strip() for part in pair.split("=", 1)] for pair in pairs)
    return given


def write_table(table: "PaperTable", file: Path | None, folder: Path) -> None:
    from uqbench.report.paper import FORMATS

    files = [file] if file else [folder / f"{DEFAULT_STEM}{suffix}" for suffix in FORMATS]
    for each in files:
        table.save(each)
    typer.echo(f"{table.markdown()}\nTable: {', '.join(map(str, files))}")
