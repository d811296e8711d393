"""Locks between processes, which a dead holder never keeps."""

import tempfile
from functools import cache
from pathlib import Path

import filelock

LEASE_SECONDS = 60.0


def lock_on(path: Path) -> filelock.BaseFileLock:
    """The system's lock, or else a lease that its holder renews. Lustre may have no flock."""
    if _has_flock(path.parent):
        return filelock.FileLock(path, fallback_to_soft=False)
    return filelock.SoftFileLease(
        path.with_name(f"{path.name}.lease"), lease_duration=LEASE_SECONDS
    )


def patience(lock: filelock.BaseFileLock) -> float:
    """The seconds after which a lock that is still held must have a live holder."""
    return 1.5 * LEASE_SECONDS if isinstance(lock, filelock.SoftFileLease) else 0


@cache
def _has_flock(folder: Path) -> bool:
    with tempfile.TemporaryDirectory(prefix=".uqbench-", dir=folder) as own:
        try:
            with filelock.FileLock(Path(own) / "lock", timeout=0, fallback_to_soft=False):
                return True
        except OSError:
            return False
