"""A network's outputs on one set, as the files of a cache entry."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from uqbench.interface.model import Outputs
from uqbench.store import mapped
from uqbench.store.cache import ROWS, Entry

NAMES = ("features", "logits")


def write_outputs(folder: Path, batches: Iterable[Outputs], count: int) -> dict[str, Any]:
    """Gives the part of the entry's info that `read_outputs` needs."""
    layouts, files = {}, {}
    with ExitStack() as stack:
        for outputs in batches:
            for name in NAMES:
                rows = getattr(outputs, name)
                if name not in files:
                    large = count * rows[0].nbytes > mapped.LARGE_BYTES
                    path = folder / (name + (ROWS if large else ".bin"))
                    files[name] = stack.enter_context(path.open("wb"))
                    dtype = str(rows.dtype).removeprefix("torch.")
                    layouts[name] = path.name, dtype, [count, *rows.shape[1:]]
                files[name].write(mapped.bytes_of(rows))
        for file in files.values():
            if file.name.endswith(ROWS):  # which no checksum guards
                file.flush()
                os.fsync(file.fileno())
    return layouts


def read_outputs(entry: Entry) -> Outputs:
    """The caller's own copy, on the CPU."""
    tensors = {}
    for name in NAMES:
        file_name, dtype, shape = entry.info[name]
        with (entry.folder / file_name).open("rb") as file:
            tensors[name] = mapped.private_copy(file, getattr(torch, dtype), shape)
    return Outputs(tensors["features"], tensors["logits"])
