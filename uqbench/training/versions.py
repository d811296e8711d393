"""The engine's share in the cache's keys."""

from importlib import metadata

from uqbench.store.code import ENGINE
from uqbench.store.files import digest, file_digest

TRAINING_VERSION = 1
"""Raise it with any change to the engine that gives other weights: to a built-in network, the
images' conversion, the batches or the loop. tests/training/test_versions.py notices such a change.
"""

_LIBRARIES = [metadata.version(name) for name in ("torch", "torchvision")]
_SCORING_CODE = (
    "inputs/**/*.py", "statistics/*.py", "sources/*.py", "fast/*.py", "interface/*.py",
    "jobs/*.py", "networks/*.py", "store/tensors.py", "training/*.py",
)  # fmt: skip

TRAINING = digest(TRAINING_VERSION, _LIBRARIES)
# Scoring again is cheap, so any edit counts. Hashed as the engine is imported, so that a later
# edit cannot be taken for the code that ran.
SCORING = digest(
    [file_digest(file) for part in _SCORING_CODE for file in sorted(ENGINE.glob(part))], _LIBRARIES
)
