"""The commands that take a method out of the benchmark and put it to work."""

import csv
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from uqbench.cli.overwriting import Overwrite
from uqbench.messages.errors import BadInput
from uqbench.store.spreadsheet import as_text


def export(
    run: Annotated[
        Path, typer.Argument(metavar="RUN", help="The folder that `uqbench run` wrote.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write the detector to.")],
    method: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The method to export, as the run's report names it. The default is the one that "
            "the report recommends.",
        ),
    ] = None,
    keep: Annotated[
        float,
        typer.Option(
            metavar="SHARE",
            help="The share of new in-distribution inputs that the detector should accept. "
            "This sets its threshold.",
        ),
    ] = 0.95,
    benchmark: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The benchmark to export from, if the run has several."),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="The seed whose network to export. The default is the first."
        ),
    ] = None,
    onnx: Annotated[
        bool,
        typer.Option(
            "--onnx",
            help="Also write detector.onnx, which serves the decision without PyTorch or uqbench.",
        ),
    ] = False,
    frame_check: Annotated[
        bool,
        typer.Option(
            help="Whether the detector rejects blank, saturated, noisy and blurred frames by their "
            "image statistics, whatever their uncertainty."
        ),
    ] = True,
    plugin: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="The Python file of your own method or network, which --onnx needs. "
            "May be repeated.",
        ),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Save one method of a run as a detector, for use with `uqbench predict`.

    A detector classifies inputs, and rejects those whose uncertainty is above a threshold.
    """
    from uqbench.detector.export import export as write_detector

    try:
        exported = write_detector(
            run.expanduser(),
            method,
            keep,
            out.expanduser(),
            benchmark,
            seed,
            frame_check=frame_check,
            onnx=onnx,
            plugins=plugin or (),
            overwrite=overwrite,
        )
    except OSError as error:
        raise BadInput(f"Cannot export to {out}: {error}.") from error
    typer.echo(f"{exported.summary()}\nDetector: {out}")


def predict(
    detector: Annotated[
        Path,
        typer.Argument(metavar="DIR", help="The detector's folder, as `uqbench export` wrote it."),
    ],
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...", help="The inputs: images, folders of images, tables or npz files."
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.csv",
            help="The CSV to write, with one row per input. The default is standard output.",
        ),
    ] = None,
    plugin: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="The Python file of the detector's method, if it is your own. May be repeated.",
        ),
    ] = None,
    device: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The device to compute on: cpu or cuda. The default is cuda if it is available.",
        ),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Classify inputs with an exported detector, and accept or reject each."""
    from uqbench.cli.decisions import COLUMNS, decisions_file

    paths = [path.expanduser() for path in paths]
    for path in paths:
        if not (path.is_symlink() or path.exists()):
            raise BadInput(f"{path} does not exist.")
    counts: Counter[str] = Counter()
    with decisions_file(out and out.expanduser(), detector.expanduser(), paths, overwrite) as file:
        from uqbench.detector.loading import load_detector
        from uqbench.fast import prepare_process

        prepare_process()
        loaded = load_detector(detector, plugin or (), device)
        if loaded.record.classifier:
            raise BadInput(
                f"{detector} takes a model's outputs. Open it with uqbench.load_detector."
            )
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        for row in loaded.stream(paths):
            scores = ("", "") if row.error else (row.confidence, row.uncertainty)
            names = (as_text(row.path), as_text(row.prediction))
            verdict = (str(row.accepted).lower(), as_text(row.error), row.reason)
            writer.writerow([*names, *scores, *verdict])
            counts["failed" if row.error else "accepted" if row.accepted else "rejected"] += 1
    tally = ", ".join(f"{counts[kind]:,} {kind}" for kind in ("accepted", "rejected", "failed"))
    typer.echo("\n".join([*loaded.notes, f"{tally}: {out}" if out else tally]), err=True)
    if counts["failed"]:
        raise typer.Exit(1)
