"""Decoding images in parallel, into a cache entry of raw pixels that is mapped into memory."""

import hashlib
import math
import os
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from uqbench.inputs.sketches import WIDTH, stored_sketches
from uqbench.messages.errors import BadInput
from uqbench.messages.progress import Progress, say
from uqbench.store.cache import PIXELS, ROWS, Cache
from uqbench.store.files import cache_folder, replacing, require_writable, write_bytes

Result = TypeVar("Result")
MOST_KEPT_BYTES = 20 * 10**9
HASHES, SKETCHES = "hashes" + ROWS, "sketches" + ROWS
_SKETCHED_AT_ONCE = 2**24  # bytes
_WORTH_A_WORD = 10**9
_IMAGES_PER_TASK = 16
_MAX_THREADS = 16


class Loaded(NamedTuple):
    inputs: np.ndarray
    failures: dict[int, str]
    """Why an input is missing from `inputs`, by its position among all that were offered."""
    fingerprint: str | None = None
    hashes: np.ndarray | None = None
    sketches: np.ndarray | None = None
    notes: Sequence[str] = ()


def stored_images(
    key: str,
    version: str,
    shape: tuple[int, ...],
    rows: Iterable[np.ndarray | str],
    still_fails: Callable[[int], bool] = lambda position: True,
    again: Callable[[list[int], np.ndarray], Any] | None = None,
    notes: Callable[[], list[str]] = list,
) -> Loaded:
    """An array of `shape`, built from `rows` (pixels, or why there are none) unless it is cached.

    A new `version` replaces the old one, so editing a folder does not fill the disk. With `again`,
    the images are sketched as they pass, and too many are not kept: it makes their stand-in from
    the positions and hashes. `notes` is called once the rows are read, and its result is kept.
    """

    def build(folder: Path) -> dict[str, Any]:
        size, free = math.prod(shape), shutil.disk_usage(folder).free
        keep = again is None or size <= min(MOST_KEPT_BYTES, free / 2)
        if keep and size > free:
            raise BadInput(
                f"The decoded images need {size / 1e9:.1f} GB, and {folder} has {free / 1e9:.1f} "
                "GB free. Set UQBENCH_CACHE to a larger disk, or choose a smaller image size."
            )
        if size > _WORTH_A_WORD:
            fate = (
                "in the cache" if keep else "and so they are decoded again whenever they are used"
            )
            say(f"{shape[0]:,} images of {shape[1]}×{shape[2]} take {size / 1e9:.1f} GB {fate}.")
        content, hashes, failures = hashlib.sha256(), bytearray(), []
        sketches, numbered = bytearray(), enumerate(rows)
        with replacing(folder / "new") as partial, partial.open("wb") as file:
            while batch := [*islice(numbered, 1 + _SKETCHED_AT_ONCE // math.prod(shape[1:]))]:
                failures += [(at, row) for at, row in batch if isinstance(row, str)]
                images = [row for _, row in batch if not isinstance(row, str)]
                for row in images:
                    content.update(row.data)
                    hashes += hashlib.sha256(row.data).digest()
                    file.write(row.data if keep else b"")
                if images and again:
                    sketches += stored_sketches(images).tobytes()
        write_bytes(folder / HASHES, bytes(hashes))
        write_bytes(folder / SKETCHES, bytes(sketches))
        # Named by its content, it cannot be mistaken for another process's newer version.
        (folder / "new").rename(folder / (content.hexdigest() + PIXELS))
        found = {"failures": failures, "kept": keep, "notes": notes()}
        return {"title": "decoded images", "version": version, **found}

    def is_current(info: dict[str, Any]) -> bool:
        return info["version"] == version and all(map(still_fails, dict(info["failures"])))

    require_writable(cache_folder(), "cache")
    entry = Cache().obtain("images", key, build, is_current)
    (file,), failures = entry.files.keys() - {HASHES, SKETCHES}, dict(entry.info["failures"])
    hashes = np.fromfile(entry.folder / HASHES, "u1").reshape(-1, 32)
    kept = (len(hashes), *shape[1:])
    pixels = np.empty((0, *shape[1:]), "u1")
    if again and not entry.info["kept"]:
        pixels = again([at for at in range(shape[0]) if at not in failures], hashes)
    elif kept[0]:
        pixels = np.memmap(entry.folder / file, "u1", "r", 0, kept)
    sketches = np.fromfile(entry.folder / SKETCHES, "i2").reshape(-1, WIDTH) if again else None
    return Loaded(
        pixels, failures, file.removesuffix(PIXELS), hashes, sketches, entry.info["notes"]
    )


def decoders() -> int:
    return min(torch.get_num_threads(), os.cpu_count() or 1, _MAX_THREADS)


def in_parallel(
    function: Callable[[Any], Result], items: Sequence[Any] | np.ndarray, description: str
) -> Iterator[Result]:
    """`map` on threads, which Pillow lets run at once. Only a few results wait in memory."""
    threads = decoders()
    waiting: deque[Future[list[Result]]] = deque()
    with ThreadPoolExecutor(threads) as pool, Progress(description, len(items)) as progress:
        for start in range(0, len(items), _IMAGES_PER_TASK):
            task = items[start : start + _IMAGES_PER_TASK]
            waiting.append(pool.submit(list, map(function, task)))
            while len(waiting) > (2 * threads if start + len(task) < len(items) else 0):
                results = waiting.popleft().result()
                progress.advance(len(results))
                yield from results
