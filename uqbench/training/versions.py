"""The engine's share in the cache's keys."""

from fnmatch import fnmatch
from importlib import metadata

from uqbench.store.files import digest, file_digest
from uqbench.store.watching import ENGINE

TRAINING_VERSION = 1
"""Raise it with any change to the engine that gives other weights: to a built-in network, the
images' conversion, the batches or the loop. tests/training/test_versions.py notices such a change.
"""

# Scoring again is cheap, so an edit counts in any file that is not listed here. A file that is new
# or has moved thus costs time, and never gives a stale result.
_NOT_IN_SCORES = (
    "api/*", "cli/*", "detector/*", "drawing/*", "messages/*", "report/*", "runs/*",
    "benchmarks/*", "datasets/*", "methods/*",
    "jobs/*checks.py", "jobs/executors.py", "jobs/placement.py",
    "jobs/runner.py", "jobs/slurm.py", "plugins/scaffold.py", "sources/estimate.py",
    "store/housekeeping.py",
)  # fmt: skip
_NOT_IN_PASSES = (
    *_NOT_IN_SCORES, "experiment/*", "jobs/*", "metrics.py", "questions/*", "statistics/*",
)  # fmt: skip

_LIBRARIES = [metadata.version(name) for name in ("torch", "torchvision")]
# Hashed as the engine is imported, so that a later edit cannot be taken for the code that ran.
_FILES = {
    file.relative_to(ENGINE).as_posix(): file_digest(file) for file in ENGINE.rglob("[!.]*.py")
}


def _engine_without(patterns: tuple[str, ...]) -> str:
    names = [name for name in _FILES if not any(fnmatch(name, each) for each in patterns)]
    return digest({name: _FILES[name] for name in names}, _LIBRARIES)


TRAINING = digest(TRAINING_VERSION, _LIBRARIES)
PASSES = _engine_without(_NOT_IN_PASSES)
SCORING = _engine_without(_NOT_IN_SCORES)
