"""A network's outputs on one set, as the files of a cache entry."""

import math
import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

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
    features, logits = (_private_copy(entry.folder, *entry.info[name]) for name in NAMES)
    return Outputs(features, logits)


def _private_copy(folder: Path, name: str, dtype: str, shape: list[int]) -> Tensor:
    """A large file is mapped, and takes memory only where the tensor is written to."""
    size, kind = math.prod(shape), getattr(torch, dtype)
    rows = torch.from_file(str(folder / name), shared=False, size=size, dtype=kind).view(shape)
    return rows if name.endswith(ROWS) else rows.clone()
