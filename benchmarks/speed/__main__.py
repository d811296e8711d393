"""The speed benchmark: `make speed`. It prints Markdown, and exits 1 if a target is missed."""

import statistics
from dataclasses import replace
from typing import Annotated

import torch
import typer

from uqbench.training.devices import choose_device, describe_hardware

from .comparisons import ON_CPU, ON_GPU, ON_REQUEST, Size
from .timing import Comparison, Measurement, measure, misses_target

ROWS = ON_CPU | ON_GPU | ON_REQUEST
BATCH_SIZE = 128
SMOKE = Size(batch=4, images=600, share=0.02)
HEADER = "| Work | Median | Range | Ratio | Its range | Target | Peak memory |\n" + "|---" * 7 + "|"


def main(
    rows: Annotated[
        list[str] | None, typer.Argument(help=f"Any of: {', '.join(ROWS)}.", show_default=False)
    ] = None,
    rounds: Annotated[int | None, typer.Option(min=1, help="How often to time each side.")] = None,
    images: Annotated[
        int, typer.Option(min=SMOKE.images, max=1_000_000, help="Training images in whole runs.")
    ] = 6000,
    smoke: Annotated[bool, typer.Option("--smoke", help="Tiny sizes; judges no target.")] = False,
) -> None:
    """Time uqbench beside a textbook baseline. By default, every row that has a target."""
    gpu = torch.cuda.is_available()
    names = rows or [*ON_CPU, *(ON_GPU if gpu else [])]
    for name in names:
        if name not in ROWS:
            raise typer.BadParameter(f"There is no row {name!r}. Choose from: {', '.join(ROWS)}.")
        if name in ON_GPU and not (gpu or smoke):
            raise typer.BadParameter(f"The row {name!r} needs CUDA, and PyTorch finds no device.")
    size = SMOKE if smoke else Size(BATCH_SIZE, images)
    hardware = describe_hardware(choose_device(None))
    print(f"{hardware}; torch {torch.__version__}; batch {size.batch}\n\n{HEADER}", flush=True)
    missed = False
    for name in names:
        comparison = ROWS[name](size)
        if smoke:
            sides = [replace(side, target=None) for side in comparison.sides]
            comparison = replace(comparison, sides=sides, rounds=1, warm_ups=0)
        comparison = replace(comparison, rounds=rounds or comparison.rounds)
        measurements = measure(comparison)
        print("\n".join(lines(comparison, measurements)), flush=True)
        missed |= any(misses_target(comparison, measurement) for measurement in measurements)
    if not (gpu or rows):
        print("\nThe GPU rows were not run, because PyTorch finds no CUDA device.")
    raise typer.Exit(int(missed))


def lines(comparison: Comparison, measurements: list[Measurement]) -> list[str]:
    table = [[f"**{comparison.title}**", *[""] * 6]]
    meaning, bound = ("faster", "≥") if comparison.speed_up else ("the time", "≤")
    for measurement in measurements:
        side, seconds, ratios = measurement.side, measurement.seconds, measurement.ratios
        ratio = ["", ""]
        if measurement is not measurements[0]:
            median = statistics.median(ratios)
            ratio = [f"{median:.2f}× {meaning}", f"{min(ratios):.2f} to {max(ratios):.2f}"]
        verdict = "**missed**" if misses_target(comparison, measurement) else "met"
        limit = comparison.most_unmapped_bytes
        memory = f" and {limit / 1e6:,.0f} MB" if limit else ""
        table.append(
            [
                side.label,
                f"{three_digits(statistics.median(seconds))} s",
                f"{three_digits(min(seconds))} to {three_digits(max(seconds))}",
                *ratio,
                f"{bound} {side.target}×{memory}: {verdict}" if side.target else "",
                f"{measurement.peak_bytes / 1e6:,.0f} MB",
            ]
        )
    return [f"| {' | '.join(cells)} |" for cells in table]


def three_digits(seconds: float) -> str:
    return f"{seconds:#.3g}" if seconds < 99.95 else f"{seconds:.0f}"


if __name__ == "__main__":
    typer.run(main)
