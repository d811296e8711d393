import errno
import fcntl
import subprocess
import sys

import filelock
import pytest

from uqbench.store import locks

WITHOUT_FLOCK = """
import errno, fcntl, os, pathlib, sys
def refuse(*arguments): raise OSError(errno.ENOSYS, "Function not implemented")
fcntl.flock = refuse
from uqbench.store import locks
locks.LEASE_SECONDS = 0.5
lock = locks.lock_on(pathlib.Path(sys.argv[1]))
lock.acquire()
print("held", flush=True)
input()
"""


def test_without_flock_a_live_holder_keeps_its_lock_and_a_dead_one_loses_it(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.5)
    command = [sys.executable, "-c", WITHOUT_FLOCK, tmp_path / "lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        lock = locks.lock_on(tmp_path / "lock")
        with pytest.raises(filelock.Timeout):
            lock.acquire(timeout=0.1)
        holder.kill()
    with lock.acquire(timeout=30):
        assert lock.is_locked
