"""The cache of decoded images: raw pixels in one file, which is mapped into memory."""

import hashlib
import math
import os
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from filelock import FileLock
from pydantic import BaseModel

from uqbench.errors import BadInput
from uqbench.progress import Progress
from uqbench.storage import cache_folder, replacing, require_writable, write_bytes

Result = TypeVar("Result")
_IMAGES_PER_TASK = 16
_MAX_THREADS = 16


@dataclass(frozen=True)
class StoredImages:
    pixels: np.ndarray
    """(readable images, height, width, channels), read-only."""
    fingerprint: str
    failures: dict[int, str]
    """Why an image is missing from `pixels`, by its position among all that were offered."""


class _Entry(BaseModel):
    version: str
    stamp: list[int]
    fingerprint: str
    failures: dict[int, str]


def stamp(path: Path) -> list[int]:
    """Changes when the file does, even if a copying tool restores its modification time."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return []
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def stored_images(
    name: str,
    version: str,
    shape: tuple[int, ...],
    count: int,
    rows: Callable[[], Iterable[np.ndarray | str]],
    still_fails: Callable[[int], bool] = lambda position: True,
) -> StoredImages:
    """The entry `name`, built from `rows` (pixels, or why there are none) unless it is current.

    A new `version` replaces the old one, so editing a folder does not fill the disk.
    """
    folder = cache_folder() / "images"
    require_writable(folder, "cache")
    path, record = folder / f"{name}.pixels", folder / f"{name}.json"
    with FileLock(folder / f"{name}.lock"):
        try:
            entry = _Entry.model_validate_json(record.read_bytes())
        except (OSError, ValueError):
            entry = None
        if not (
            entry
            and (entry.version, entry.stamp) == (version, stamp(path))
            and all(map(still_fails, entry.failures))
        ):
            path.unlink(missing_ok=True)
            _require_space(folder, count * math.prod(shape))
            entry = _write(path, version, rows())
            write_bytes(record, entry.model_dump_json().encode())
        shape = (count - len(entry.failures), *shape)
        pixels = np.memmap(path, np.uint8, "r", shape=shape) if shape[0] else np.empty(shape, "u1")
    return StoredImages(pixels, entry.fingerprint, entry.failures)


def _require_space(folder: Path, size: int) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise BadInput(
            f"The decoded images need {size / 1e9:.1f} GB, and {folder} has {free / 1e9:.1f} GB "
            "free. Set UQBENCH_CACHE to a larger disk, or choose a smaller image size."
        )


def _write(path: Path, version: str, rows: Iterable[np.ndarray | str]) -> _Entry:
    content = hashlib.sha256()
    failures = {}
    with replacing(path) as partial, partial.open("wb") as file:
        for position, row in enumerate(rows):
            if isinstance(row, str):
                failures[position] = row
            else:
                content.update(row.data)
                file.write(row.data)
    return _Entry(
        version=version, stamp=stamp(path), fingerprint=content.hexdigest(), failures=failures
    )


def in_parallel(
    function: Callable[[Any], Result], items: Sequence[Any] | np.ndarray, description: str
) -> Iterator[Result]:
    """`map` on threads, which Pillow lets run at once. Only a few results wait in memory."""
    threads = min(torch.get_num_threads(), os.cpu_count() or 1, _MAX_THREADS)
    waiting: deque[Future[list[Result]]] = deque()
    with ThreadPoolExecutor(threads) as pool, Progress(description, len(items)) as progress:
        for start in range(0, len(items), _IMAGES_PER_TASK):
            task = items[start : start + _IMAGES_PER_TASK]
            waiting.append(pool.submit(list, map(function, task)))
            while len(waiting) > (2 * threads if start + len(task) < len(items) else 0):
                results = waiting.popleft().result()
                progress.advance(len(results))
                yield from results
