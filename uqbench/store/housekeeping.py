"""What the cache holds, and removing what has not been used for a while."""

import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISREG

from uqbench.store.cache import KINDS, Cache, own_files

DAY = 86_400
_KEY = re.compile(r"[0-9a-f]{16,64}")
_OF_SLURM = re.compile(
    r"(keys|\d+)\.json|\d+(_\d+)*_(log\.(out|err)|(submitted|result)\.pkl|submission\.sh)"
    r"|\.?submission_file_\w+\.sh|[0-9a-f]{32}\.pkl"
)
"""What uqbench and submitit write for an array of jobs."""


@dataclass(frozen=True)
class Stored:
    kind: str
    path: Path
    size: int
    unused_days: float
    title: str


def inventory(cache: Cache) -> Iterator[Stored]:
    for kind in (*KINDS, "images", "slurm"):
        for path in sorted((cache.root / kind).glob("*")):
            if not (_KEY.fullmatch(path.name) and path.is_dir()):
                continue
            if not (files := _files(kind, path)) and not _is_empty_entry(path):
                continue
            entry = cache.find(kind, path.name, check_files=False, touch=False)
            other = "logs" if kind == "slurm" else "unfinished"
            statuses = []
            for each in files or [path]:
                with suppress(FileNotFoundError):  # a live run is at work there
                    statuses.append(each.stat())
            size = sum(status.st_size for status in statuses if S_ISREG(status.st_mode))
            used = max((status.st_mtime for status in statuses), default=time.time())
            days = max(0, time.time() - used) / DAY
            yield Stored(kind, path, size, days, entry.info["title"] if entry else other)


def remove(cache: Cache, stored: Stored) -> bool:
    """False if a live process is building it, or a Slurm job may still need it."""
    queued = stored.kind == "slurm" and _is_queued(stored.path.name)
    files = _files(stored.kind, stored.path) if stored.kind == "slurm" else None
    return not queued and cache.remove(stored.kind, stored.path.name, files)


def _files(kind: str, folder: Path) -> list[Path]:
    if kind == "slurm":
        return own_files(folder, _OF_SLURM) if (folder / "keys.json").exists() else []
    return own_files(folder)


def _is_empty_entry(folder: Path) -> bool:
    """As a build that failed leaves it."""
    return len(folder.name) == 64 and not any(folder.glob("*"))


def _is_queued(array: str) -> bool:
    if not shutil.which("squeue"):
        return False
    command = ["squeue", "--noheader", "--format=%j"]
    answer = subprocess.run(command, capture_output=True, text=True)
    return bool(answer.returncode) or array in answer.stdout
