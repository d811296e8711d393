"""Where uqbench keeps files, and how it writes them so that none is ever seen half done."""

import hashlib
import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from uqbench.messages.errors import BadInput

PARTIAL_SUFFIX = ".uqbench-partial"


def data_folder() -> Path:
    return _folder("UQBENCH_DATA", "data")


def cache_folder() -> Path:
    return _folder("UQBENCH_CACHE", "cache")


def offline() -> bool:
    return os.environ.get("UQBENCH_OFFLINE", "").lower() not in ("", "0", "false", "no")


def _folder(variable: str, default: str) -> Path:
    chosen = os.environ.get(variable) or platformdirs.user_cache_path("uqbench") / default
    return Path(chosen).expanduser().absolute()


def require_writable(folder: Path, role: str) -> None:
    """Create the folder, and fail now if a later write to it would."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise BadInput(f"Cannot write to the {role} {folder}: {error.strerror}.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. It replaces `path` in one step if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(*parts: object) -> str:
    """A hash of plain JSON values, the same in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
