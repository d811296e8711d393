import errno
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from typer.testing import CliRunner

from uqbench.cli import app
from uqbench.inputs.decoded import stored_images
from uqbench.store.cache import CHECKPOINT, MANIFEST, Cache

KEY = "ab" * 32


def names(folder):
    return [path.name for path in folder.iterdir()]


class Builder:
    def __init__(self, pause=0):
        self.calls, self.pause = 0, pause

    def __call__(self, folder):
        self.calls += 1
        time.sleep(self.pause)
        (folder / "value").write_text("0123456789")
        return {"title": "a value", "number": 0.25}


def test_an_entry_is_built_once(cache):
    build = Builder()
    entries = [Cache().obtain("scores", KEY, build) for _ in range(2)]
    assert build.calls == 1
    assert entries[0] == entries[1]


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("value", lambda text: text[:5]),
        ("value", lambda text: text.replace("3", "4")),
        ("value", None),
        (MANIFEST, lambda text: text[:20]),
        (MANIFEST, lambda text: text.replace("0.25", "0.75")),
        (MANIFEST, lambda text: "[]"),
        (MANIFEST, None),
    ],
)
def test_a_damaged_entry_is_rebuilt(cache, name, damage):
    build = Builder()
    file = Cache().obtain("scores", KEY, build).folder / name
    file.write_text(damage(file.read_text())) if damage else file.unlink()
    entry = Cache().obtain("scores", KEY, build)
    assert build.calls == 2
    assert (entry.info["number"], (entry.folder / "value").read_text()) == (0.25, "0123456789")


def test_an_entry_copied_under_another_key_is_not_read(cache):
    Cache().obtain("scores", KEY, Builder()).folder.rename(cache / "scores" / ("cd" * 32))
    assert Cache().find("scores", "cd" * 32) is None


def test_a_full_disk_leaves_no_entry_but_keeps_the_checkpoint(cache):
    def fill(folder):
        (folder / CHECKPOINT).write_text("halfway")
        (folder / "half-written").write_text("01")
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="No space"):
        Cache().obtain("networks", KEY, fill)
    assert Cache().find("networks", KEY) is None
    entry = Cache().obtain("networks", KEY, lambda folder: {"found": names(folder)})
    assert entry.info["found"] == [CHECKPOINT]
    assert names(entry.folder) == [MANIFEST]


def test_two_users_of_one_cache_build_once(cache):
    build = Builder(pause=0.2)
    threads = [threading.Thread(target=Cache().obtain, args=("scores", KEY, build)) for _ in "ab"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert build.calls == 1


def test_a_live_lock_stops_pruning_and_a_dead_one_blocks_nobody(cache):
    hold = (
        "from uqbench.store.cache import Cache\n"
        f"with Cache().locked('scores', '{KEY}'): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold], **pipes) as holder:
        holder.stdout.readline()
        assert not Cache().remove("scores", KEY)
        holder.kill()
    assert Cache().obtain("scores", KEY, Builder()).info["number"] == 0.25


def test_pruning_removes_what_is_unused_and_nothing_foreign(cache):
    old, new = (Cache().obtain("scores", key, Builder()).folder for key in (KEY, "cd" * 32))
    for path in [*old.iterdir(), old]:
        os.utime(path, (0, time.time() - 40 * 86_400))
    (cache / "scores" / "mine").mkdir()
    shown = CliRunner().invoke(app, ["cache", "--entries"]).output
    assert str(cache) in shown and "unused for 40 days  a value" in shown
    assert "Removed 1 entries" in CliRunner().invoke(app, ["cache", "--prune"]).output
    assert (old.exists(), new.exists()) == (False, True)
    CliRunner().invoke(app, ["cache", "--prune", "--older-than", "0"])
    assert names(cache / "scores") == ["mine"]


def test_the_users_files_outlive_pruning_and_rebuilding_wherever_they_are(cache, monkeypatch):
    monkeypatch.setattr("uqbench.store.housekeeping._is_queued", lambda array: False)
    whole = Cache().obtain("scores", KEY, Builder()).folder
    killed, logs = cache / "networks" / KEY, cache / "slurm" / KEY[:16]
    own = [killed / CHECKPOINT, killed / "weights.safetensors"]
    own += [logs / name for name in ("keys.json", "0.json", "7_0_0_log.out", "7_submission.sh")]
    theirs = [folder / "notes.txt" for folder in (whole, whole / "more", killed, logs, cache)]
    theirs += [cache / "images" / KEY[:32] / "cat.jpg", cache / "listing.json"]
    for file in [*own, *theirs]:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("text")
    (whole / "value").write_text("damaged")
    assert [*Cache().obtain("scores", KEY, Builder()).files] == ["value"]
    assert CliRunner().invoke(app, ["list"]).exit_code == 0
    pruned = CliRunner().invoke(app, ["cache", "--prune", "--older-than", "0"])
    assert "Removed 3 entries" in pruned.output
    left = {x: x.read_text() for x in cache.rglob("*") if x.is_file() and x.suffix != ".lock"}
    assert left == dict.fromkeys(theirs, "text")


def test_pruning_removes_decoded_images(cache):
    stored_images(KEY, "first", (2, 1, 1, 1), np.zeros((2, 1, 1, 1), np.uint8))
    (cache / "images" / "mine.pixels").write_text("mine")
    assert "days  decoded images" in CliRunner().invoke(app, ["cache", "--entries"]).output
    CliRunner().invoke(app, ["cache", "--prune", "--older-than", "0"])
    assert names(cache / "images") == ["mine.pixels"]


def test_decoded_images_are_reused_without_being_hashed(cache, monkeypatch):
    monkeypatch.delattr("uqbench.store.cache.file_digest")
    stored_images(KEY, "first", (2, 1, 1, 1), [np.full((1, 1, 1), 7, np.uint8), "is empty"])
    again = stored_images(KEY, "first", (2, 1, 1, 1), [])
    assert (again.inputs.ravel().tolist(), again.failures) == ([7], {1: "is empty"})
