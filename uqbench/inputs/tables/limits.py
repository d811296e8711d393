"""How large a table may be. A compressed file is measured before it is unpacked into memory."""

import gzip
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from uqbench.messages.errors import BadInput

MAX_BYTES = 4 * 2**30
MAX_CELLS = 500_000_000
MAX_LINE = 2**24  # characters
CELLS_PER_CHUNK = 1_000_000
BLOCK = 2**22


def require_size(where: object, size: int = 0, cells: int = 0) -> None:
    if size > MAX_BYTES:
        raise BadInput(
            f"{where} is larger than the limit of {MAX_BYTES // 2**30} GB for a table, unpacked."
        )
    if cells > MAX_CELLS:
        raise BadInput(f"{where} has more than the limit of {MAX_CELLS:,} cells for a table.")


def lines_of(path: Path) -> Iterator[str]:
    """Of a UTF-8 file, which may be gzipped."""
    size, is_packed = 0, path.suffix.lower() == ".gz"
    if is_packed:
        with gzip.open(path) as packed:
            while block := packed.read(BLOCK):
                require_size(path, size := size + len(block))
    opener = gzip.open if is_packed else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise BadInput(
                    f"{path}, line {number} is longer than the limit of {MAX_LINE:,} characters."
                )
            yield line
