"""Where `uqbench predict` writes its rows."""

import csv
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from uqbench.store.origin import Origin
from uqbench.store.overwriting import SingleFile
from uqbench.store.spreadsheet import from_text

COLUMNS = ("path", "prediction", "confidence", "uncertainty", "accepted", "error", "reason")


@contextmanager
def decisions_file(
    out: Path | None, detector: Path, paths: list[Path], overwrite: bool
) -> Iterator[TextIO]:
    """A prediction is repeated by the same detector's folder, on the same paths or on more."""
    if out is None:
        stream = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8", newline="")
        try:
            yield stream
        finally:
            stream.detach()
        return
    folder = out.resolve().parent
    origins = [Origin.at("detector", folder, detector)]
    origins += [Origin.at("input", folder, path) for path in paths]
    file = SingleFile(out, origins, overwrite)
    # A copy has no receipt, so only the new rows can show that none of its own would be lost.
    undecided = not file.has_receipt and _begins_with_one_of(paths, out)
    if not undecided:
        file.check()
    with (
        file.writing(lambda new: undecided and _lines(out) <= _lines(new)) as partial,
        partial.open("w", encoding="utf-8", newline="") as stream,
    ):
        yield stream


def _begins_with_one_of(paths: list[Path], out: Path) -> bool:
    if not out.is_file():
        return False
    with out.open(encoding="utf-8-sig", errors="replace") as file:
        if file.readline(200) != ",".join(COLUMNS) + "\n":
            return False
        first = next(csv.reader([file.readline(10_000)])) or [""]
    starts = tuple("" if path == Path() else str(path) for path in paths)
    return from_text(first[0]).startswith(starts)


def _lines(path: Path) -> set[bytes]:
    return set(path.read_bytes().splitlines())
