"""The commands that take a method out of the benchmark and put it to work."""

import csv
import io
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, TextIO

import typer

from uqbench.errors import BadInput
from uqbench.spreadsheet import as_text

COLUMNS = ("path", "prediction", "confidence", "uncertainty", "accepted", "error")


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a run.")],
    method: Annotated[str, typer.Option(metavar="NAME", help="A method's label in that run.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The detector's folder.")],
    keep: Annotated[
        float,
        typer.Option(metavar="SHARE", help="The share of in-distribution inputs to accept."),
    ] = 0.95,
    benchmark: Annotated[
        str | None, typer.Option(metavar="NAME", help="Needed if the run has several.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Default: the first.")] = None,
) -> None:
    """Write one method of a run, with a threshold, as a self-contained detector."""
    from uqbench.export import export as write_detector

    try:
        exported = write_detector(run.expanduser(), method, keep, out.expanduser(), benchmark, seed)
    except OSError as error:
        raise BadInput(f"Cannot export to {out}: {error}.") from error
    typer.echo(f"{exported.summary()}\nDetector: {out}")


def predict(
    detector: Annotated[Path, typer.Argument(metavar="DIR", help="What `export` wrote.")],
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Images, folders, CSVs or npz files.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Default: standard output.")
    ] = None,
    plugin: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A plugin that the detector needs.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="D", help="cpu or cuda. Default: cuda if there is one.")
    ] = None,
) -> None:
    """Classify inputs with an exported detector, and accept or reject each."""
    paths = [path.expanduser() for path in paths]
    for path in paths:
        if not (path.is_symlink() or path.exists()):
            raise BadInput(f"{path} does not exist.")
    counts: Counter[str] = Counter()
    with _decisions_file(out and out.expanduser()) as file:
        from uqbench.detector import load_detector
        from uqbench.fast import prepare_process

        prepare_process()
        loaded = load_detector(detector, plugin or (), device)
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        for row in loaded.stream(paths):
            scores = ("", "") if row.error else (row.confidence, row.uncertainty)
            names = (as_text(row.path), as_text(row.prediction))
            writer.writerow([*names, *scores, str(row.accepted).lower(), as_text(row.error)])
            counts["failed" if row.error else "accepted" if row.accepted else "rejected"] += 1
    tally = ", ".join(f"{counts[kind]:,} {kind}" for kind in ("accepted", "rejected", "failed"))
    typer.echo("\n".join([*loaded.notes, f"{tally}: {out}" if out else tally]), err=True)
    if counts["failed"]:
        raise typer.Exit(1)


@contextmanager
def _decisions_file(out: Path | None) -> Iterator[TextIO]:
    from uqbench.storage import replacing, require_writable

    if out is None:
        stream = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8", newline="")
        try:
            yield stream
        finally:
            stream.detach()
        return
    try:
        require_writable(out.parent, "output folder")
        if out.exists() and not _holds_only_decisions(out):
            raise BadInput(f"{out} exists, and `predict` did not write it. Choose another --out.")
        with replacing(out) as partial, partial.open("w", encoding="utf-8", newline="") as file:
            yield file
    except OSError as error:
        raise BadInput(f"Cannot write {out}: {error.strerror}.") from error


def _holds_only_decisions(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.readline(200) in ("", ",".join(COLUMNS) + "\n")
