"""Keys for code that opens files of its own, which only running it reveals.

Beside the results, the cache keeps a journal for each key: the files that the code has opened or
names, and what they held. A key whose journal no longer holds true gives way to the next in a
chain. So the key is known before the code runs, and going back to a file's earlier content finds
its results.
"""

import ast
import glob
import json
import os
import uuid
from pathlib import Path

from uqbench.store import watching
from uqbench.store.cache import Cache
from uqbench.store.code import CodeHash, names_in
from uqbench.store.files import digest, write_bytes
from uqbench.store.watching import WRITTEN, Read, content_of

JOURNALS = "reads"
"""The cache's folder for them. Without its journal a stale result would pass, so none is pruned."""
MOST_MATCHES = 1000
"""A pattern with more is taken for a data set's."""

settled: dict[str, str] = {}
"""The keys of this run. The plan chooses them and jobs carry them, so no file can move them."""
_open_journals: dict[str, tuple[CodeHash, Path]] = {}
"""By the code's place, hash and options, the journal of the key that was last given out."""
_PROCESS = uuid.uuid4().hex


def current_key(code: CodeHash, cache: Cache, options: object = None) -> str:
    """The code's share in a key. Whatever it opens from now on is noted under that key."""
    if not code.files:
        return code.key
    key, reads, folder = digest(code.key, options), code.reads(), cache.root / JOURNALS
    named, which = named_files(code, code.names, options), digest(str(code.file), key)
    if (run := digest(which, str(folder))) not in settled:
        # The code may have kept what a file held earlier. No other process shares such results.
        versions = [(*x, content_of(x.path)) for x in reads if x.content != WRITTEN]
        if earlier := sorted(each for each in versions if each[1] != each[2]):
            key = digest(key, _PROCESS, earlier)
        while not _holds(folder / key, code, reads, named):
            key = digest(key)
        settled[run] = key
    _open_journals[which] = code, (journal := folder / settled[run])
    if not (journal.exists() and _holds(journal, code, reads, named)):
        _note(journal, code, ("", named))
    for read in reads:  # earlier ones too, since the code may have kept what it read
        _note(journal, code, read)
    return settled[run]


def named_files(code: CodeHash, names: set[str], options: object) -> dict[str, str]:
    """What these files hold, beside the code, here, or in folders that are named in turn."""
    names = set(map(os.path.expanduser, names | names_in([ast.parse(json.dumps(options))])))
    folders = {Path(), *(file.parent for file in code.files)}
    for _ in range(2):
        folders |= set(filter(os.path.isdir, (x / name for x in folders for name in names)))
    found = ((x, glob.glob(name, root_dir=x, recursive=True)) for x in folders for name in names)  # noqa: PTH207
    paths = {os.path.realpath(x / y) for x, some in found if not some[MOST_MATCHES:] for y in some}
    return {x: held for x in paths - set(map(str, code.files)) if (held := content_of(x))}


def _holds(journal: Path, code: CodeHash, reads: set[Read], named: dict[str, str]) -> bool:
    try:
        lines = [json.loads(file.read_bytes()) for file in journal.glob("*.json")]
        written = {path for _, path, content in lines if content == WRITTEN}
    except (OSError, ValueError, TypeError):
        return False
    for place, path, content in lines:
        if isinstance(content, dict):
            same = {file for file, _ in content.items() ^ named.items()} <= written
        else:  # A copy of the code in another folder may open the files that lie beside it there.
            same = content == WRITTEN or (path, content) in reads or content_of(path) == content
            same &= place == str(code.file)
        if not same:
            return False
    return True


def _note(journal: Path, code: CodeHash, read: tuple[str, object]) -> None:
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
