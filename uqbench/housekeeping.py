"""What the cache holds, and removing what has not been used for a while."""

import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from uqbench.cache import KINDS, Cache

DAY = 86_400
_KEY = re.compile(r"[0-9a-f]{16,64}")  # anything else in the folder is not uqbench's


@dataclass(frozen=True)
class Stored:
    kind: str
    key: str
    paths: tuple[Path, ...]
    size: int
    unused_days: float
    title: str


def inventory(cache: Cache) -> Iterator[Stored]:
    for kind in (*KINDS, "slurm"):
        for folder in sorted((cache.root / kind).glob("*")):
            if _KEY.fullmatch(folder.name) and folder.is_dir():
                entry = cache.find(kind, folder.name, check_files=False, touch=False)
                unfinished = "logs" if kind == "slurm" else "unfinished"
                title = entry.info["title"] if entry else unfinished
                yield _stored(kind, folder.name, (folder,), title)
    for pixels in sorted((cache.root / "images").glob("*.pixels")):
        if _KEY.fullmatch(pixels.stem):
            record = pixels.with_suffix(".json")
            yield _stored("images", pixels.stem, (record, pixels), "decoded images")


def _stored(kind: str, key: str, paths: tuple[Path, ...], title: str) -> Stored:
    statuses = []
    for path in [*paths, *paths[0].rglob("*")]:
        try:
            statuses.append((path, path.stat()))
        except FileNotFoundError:
            continue  # a live run is at work there
    size = sum(status.st_size for path, status in statuses if path.is_file())
    used = max((status.st_mtime for _, status in statuses), default=time.time())
    return Stored(kind, key, paths, size, max(0, time.time() - used) / DAY, title)


def remove(cache: Cache, stored: Stored) -> bool:
    """False if a live process is building it, or a Slurm job may still need it."""
    if stored.kind in KINDS:
        return cache.remove(stored.kind, stored.key)
    if stored.kind == "slurm":
        if _is_queued(stored.key):
            return False
        shutil.rmtree(stored.paths[0], ignore_errors=True)
        return True
    try:
        with FileLock(stored.paths[0].with_suffix(".lock"), timeout=0):
            for path in stored.paths:
                path.unlink(missing_ok=True)
    except Timeout:
        return False
    return True


def _is_queued(array: str) -> bool:
    if not shutil.which("squeue"):
        return False
    command = ["squeue", "--noheader", "--format=%j"]
    answer = subprocess.run(command, capture_output=True, text=True)
    return bool(answer.returncode) or array in answer.stdout
