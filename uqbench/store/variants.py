"""Keys for code that opens files of its own, which only running it reveals.

Beside the results, the cache keeps a journal for each key: the files that the code has opened, and
what they held. A key whose journal no longer holds true gives way to the next in a chain. So the
key is known before the code runs, and going back to a file's earlier content finds its results.
"""

import json
from pathlib import Path

from uqbench.store import watching
from uqbench.store.cache import Cache
from uqbench.store.code import CodeHash
from uqbench.store.files import digest, write_bytes
from uqbench.store.watching import Read

JOURNALS = "reads"
"""The cache's folder for them. Without its journal a stale result would pass, so none is pruned."""

_open_journals: dict[tuple[Path, str], tuple[CodeHash, Path]] = {}
"""By the code's place and hash, the journal of the key that was last given out."""


def current_key(code: CodeHash, cache: Cache) -> str:
    """The code's share in a key. Whatever it opens from now on is noted under that key."""
    if not code.files:
        return code.key
    key, reads = code.key, code.reads()
    while not _holds(journal := cache.root / JOURNALS / key, code, reads):
        key = digest(key)
    _open_journals[code.file, code.key] = code, journal
    for read in reads:  # earlier ones too, since the code may have kept what it read
        _note(journal, code, read)
    return key


def _holds(journal: Path, code: CodeHash, reads: set[Read]) -> bool:
    """A file that this process has read counts as it was then, and any other as it is now."""
    paths = {read.path for read in reads}
    for file in journal.glob("*.json"):
        try:
            place, path, content = json.loads(file.read_bytes())
        except (OSError, ValueError, TypeError):
            return False
        same = (path, content) in reads if path in paths else watching.content_of(path) == content
        # A copy of the code in another folder may open the files that lie beside it there.
        if not same or place != str(code.file):
            return False
    return True


def _note(journal: Path, code: CodeHash, read: Read) -> None:
    line = [str(code.file), *read]
    if not (file := journal / f"{digest(line)}.json").exists():
        write_bytes(file, json.dumps(line).encode())


def _note_in_open_journals(readers: set[Path], read: Read) -> None:
    """At once, so that the checkpoint of a training that is killed is covered too."""
    for code, journal in list(_open_journals.values()):
        cache_exists = journal.parents[1].exists()
        if cache_exists and readers & code.running() and not code.covers(read):
            _note(journal, code, read)


watching.listeners.append(_note_in_open_journals)
