"""The cache: one folder per entry, named by a hash of all that went into it.

An entry counts only once its manifest is there and every file matches it. So whatever a crash, a
full disk or an edit leaves behind is rebuilt, and never read.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, Timeout

from uqbench.messages.progress import say
from uqbench.store.files import PARTIAL_SUFFIX, cache_folder, digest, file_digest, write_bytes
from uqbench.store.locks import lock_on

FORMAT_VERSION = 1
MANIFEST = "entry.json"
CHECKPOINT = "checkpoint.safetensors"
PIXELS, ROWS = ".pixels", ".rows"
"""The suffixes of files that are too large to hash on every use, and go by their `stamp`."""
KINDS = ("networks", "outputs", "trials", "fits", "scores")


@dataclass(frozen=True)
class Entry:
    folder: Path
    info: dict[str, Any]
    files: dict[str, str]
    """Each file's hash."""


def stamp(path: Path) -> list[int]:
    """Changes when the file does, even if a copying tool restores its modification time."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return []
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def _identity(file: Path) -> str:
    return digest(stamp(file)) if file.suffix in (PIXELS, ROWS) else file_digest(file)


class Cache:
    def __init__(self, root: Path | None = None) -> None:
        self.root = root or cache_folder()

    def find(
        self, kind: str, key: str, *, check_files: bool = True, touch: bool = True
    ) -> Entry | None:
        """Turn `check_files` off only to read the manifest alone."""
        folder = self.root / kind / key
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            files, info = manifest["files"], manifest["info"]
            if manifest["checksum"] != digest(FORMAT_VERSION, key, files, info):
                return None
            if check_files and any(_identity(folder / name) != files[name] for name in files):
                return None
        except (OSError, ValueError, KeyError, TypeError):
            return None
        if touch:  # pruning goes by last use
            with suppress(OSError):
                os.utime(folder / MANIFEST)
        return Entry(folder, info, files)

    def obtain(
        self,
        kind: str,
        key: str,
        build: Callable[[Path], dict[str, Any]],
        is_current: Callable[[dict[str, Any]], bool] = lambda info: True,
    ) -> Entry:
        """The entry, built if need be by one process only.

        `build` fills the folder, where it may find an earlier attempt's `CHECKPOINT`, and returns
        the entry's info. An entry whose info is not current is replaced.
        """
        if (entry := self.find(kind, key)) and is_current(entry.info):
            return entry
        with self.locked(kind, key):
            if (entry := self.find(kind, key)) and is_current(entry.info):
                return entry
            folder = self.root / kind / key
            folder.mkdir(parents=True, exist_ok=True)
            for stale in folder.iterdir():
                if stale.name != CHECKPOINT:
                    stale.unlink()
            info = json.loads(json.dumps(build(folder)))
            files = {
                file.name: _identity(file)
                for file in folder.iterdir()
                if file.name != CHECKPOINT and not file.name.endswith(PARTIAL_SUFFIX)
            }
            checksum = digest(FORMAT_VERSION, key, files, info)
            manifest = {"files": files, "info": info, "checksum": checksum}
            write_bytes(folder / MANIFEST, json.dumps(manifest).encode())
            (folder / CHECKPOINT).unlink(missing_ok=True)
            return Entry(folder, info, files)

    @contextmanager
    def locked(self, kind: str, key: str) -> Iterator[None]:
        lock = self._lock(kind, key)
        try:
            lock.acquire(timeout=1)
        except Timeout:
            say("  waiting for another process that is doing the same work")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def remove(self, kind: str, key: str) -> bool:
        """Delete an entry, unless a live process is building it."""
        try:
            with self._lock(kind, key).acquire(blocking=False):
                shutil.rmtree(self.root / kind / key, ignore_errors=True)
        except Timeout:
            return False
        return True

    def _lock(self, kind: str, key: str) -> BaseFileLock:
        (self.root / "locks").mkdir(parents=True, exist_ok=True)
        return lock_on(self.root / "locks" / f"{kind}-{key}.lock")
