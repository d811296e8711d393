"""The cache: one folder per entry, named by a hash of all that went into it.

An entry counts only once its manifest is there and every file matches it. So whatever a crash, a
full disk or an edit leaves behind is rebuilt, and never read.
"""

import json
import os
import re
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
KINDS = ("networks", "outputs", "trials", "fits", "scores", "rounds")
_LEFTOVER = re.compile(
    rf"{MANIFEST}|new|.*{PARTIAL_SUFFIX}|[0-9a-f]{{64}}\{PIXELS}"
    rf"|(hashes|sketches|features|logits)\{ROWS}"
    r"|(checkpoint|weights|method|scores)\.safetensors|(features|logits)\.bin"
)
"""What a killed build may leave, which no manifest lists. Any other file may be the user's."""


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


def own_files(folder: Path, others: re.Pattern[str] = _LEFTOVER) -> list[Path]:
    """Those in an entry's folder that uqbench wrote: what its manifest lists, and `others`."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        listed = {*manifest["files"]} if "checksum" in manifest else set()
    except (OSError, ValueError, KeyError, TypeError):
        listed = set()
    files = (each for each in folder.glob("*") if not each.is_dir())
    return [file for file in files if file.name in listed or others.fullmatch(file.name)]


def _made_since(before: dict[Path, list[int]], folder: Path) -> list[Path]:
    files = (each for each in folder.glob("*") if each.is_file() and each.name != CHECKPOINT)
    return [file for file in files if before.get(file) != stamp(file)]


class Cache:
    def __init__(self, root: Path | None = None, lasting: bool = True) -> None:
        """One that is not `lasting` goes with its run."""
        self.root, self.lasting = root or cache_folder(), lasting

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
            for stale in own_files(folder):
                if stale.name != CHECKPOINT:
                    stale.unlink()
            theirs = {file: stamp(file) for file in folder.iterdir()}
            try:
                info = json.loads(json.dumps(build(folder)))
            except BaseException:
                for file in _made_since(theirs, folder):  # while they can still be told apart
                    file.unlink(missing_ok=True)
                raise
            made = (x for x in _made_since(theirs, folder) if not x.name.endswith(PARTIAL_SUFFIX))
            files = {file.name: _identity(file) for file in made}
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

    def remove(self, kind: str, key: str, files: list[Path] | None = None) -> bool:
        """Delete an entry's own files, or just these, unless a live process is building it."""
        folder = self.root / kind / key
        try:
            with self._lock(kind, key).acquire(blocking=False):
                for file in own_files(folder) if files is None else files:
                    with suppress(OSError):  # on Windows, one that is in use
                        file.unlink()
                with suppress(OSError):  # the user keeps something there
                    folder.rmdir()
        except Timeout:
            return False
        return True

    def _lock(self, kind: str, key: str) -> BaseFileLock:
        (self.root / "locks").mkdir(parents=True, exist_ok=True)
        return lock_on(self.root / "locks" / f"{kind}-{key}.lock")
