"""`uqbench select`."""

import sys
from pathlib import Path
from typing import Any

import typer

from uqbench.store.origin import Origin
from uqbench.store.overwriting import SingleFile


def flags() -> dict[str, Any]:
    from uqbench.experiment.flags import SELECT_FLAGS

    return SELECT_FLAGS


def select(**declared: Any) -> None:
    """Choose which inputs of a pool to label next.

    It trains on the labelled data, and writes a CSV with the columns path, rank, prediction and
    uncertainty. For a first batch, leave out --train.
    """
    from uqbench.cli.flags import joined
    from uqbench.experiment.flags import parse_select_flags

    keys, own = parse_select_flags(joined(flags(), declared))
    file = None
    if own.out:
        out = Path(own.out).expanduser()
        origins = [Origin.at("pool", out.resolve().parent, Path(x).expanduser()) for x in own.pool]
        (file := SingleFile(out, origins, own.overwrite)).check()

    from uqbench.api import selecting  # which imports torch, and so comes after the quick errors
    from uqbench.drawing.formats import csv_of_frame
    from uqbench.drawing.text import counted
    from uqbench.fast import prepare_process

    prepare_process()
    chosen = selecting.select(keys, own)
    if file:
        file.write(csv_of_frame(chosen.rows))
    else:
        sys.stdout.buffer.write(csv_of_frame(chosen.rows))
    lines = [f"Skipped: {chosen.skipped}."] * bool(chosen.skipped)
    if len(chosen.rows) < own.count:
        alike = "nearly the same" in chosen.skipped
        lines += [
            f"That leaves fewer than the {own.count:,} asked for."
            + " --independent keeps those that are nearly the same." * alike
        ]
    lines += [
        f"With {counted(chosen.labels, 'label')}, {chosen.method} chose {len(chosen.rows):,} of "
        f"{counted(chosen.candidates, 'input')}{f': {own.out}' if own.out else '.'}"
    ]
    typer.echo("\n".join(lines), err=True)
