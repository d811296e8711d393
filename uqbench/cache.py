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

from filelock import FileLock, Timeout

from uqbench.progress import say
from uqbench.storage import PARTIAL_SUFFIX, cache_folder, digest, file_digest, write_bytes

FORMAT_VERSION = 1
MANIFEST = "entry.json"
CHECKPOINT = "checkpoint.safetensors"
KINDS = ("networks", "outputs", "trials", "scores")


@dataclass(frozen=True)
class Entry:
    folder: Path
    info: dict[str, Any]
    files: dict[str, str]
    """Each file's hash."""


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
            if check_files and any(file_digest(folder / name) != files[name] for name in files):
                return None
        except (OSError, ValueError, KeyError, TypeError):
            return None
        if touch:  # pruning goes by last use
            with suppress(OSError):
                os.utime(folder / MANIFEST)
        return Entry(folder, info, files)

    def obtain(self, kind: str, key: str, build: Callable[[Path], dict[str, Any]]) -> Entry:
        """The entry, built if need be by one process only.

        `build` fills the folder, where it may find an earlier attempt's `CHECKPOINT`, and returns
        the entry's info.
        """
        if entry := self.find(kind, key):
            return entry
        with self.locked(kind, key):
            if entry := self.find(kind, key):
                return entry
            folder = self.root / kind / key
            folder.mkdir(parents=True, exist_ok=True)
            for stale in folder.iterdir():
                if stale.name != CHECKPOINT:
                    stale.unlink()
            info = json.loads(json.dumps(build(folder)))
            files = {
                file.name: file_digest(file)
                for file in folder.iterdir()
                if file.name != CHECKPOINT and not file.name.endswith(PARTIAL_SUFFIX)
            }
            checksum = digest(FORMAT_VERSION, key, files, info)
            manifest = {
                "format": FORMAT_VERSION,
                "files": files,
                "info": info,
                "checksum": checksum,
            }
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

    def _lock(self, kind: str, key: str) -> FileLock:
        # The system drops the lock when its holder dies, however that happens.
        (self.root / "locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / "locks" / f"{kind}-{key}.lock")
