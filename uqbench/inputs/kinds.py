"""The kinds of input that uqbench stores, and opening a user's files as whichever they hold."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.inputs import tables
from uqbench.inputs.archives import Archive
from uqbench.inputs.catalogue import FileReader, UnreadableInputs
from uqbench.inputs.images.kind import Images
from uqbench.inputs.kind import InputKind
from uqbench.inputs.outputs.kind import ClassifierOutputs
from uqbench.inputs.reader import Reader, Reading
from uqbench.inputs.rows.kind import Rows
from uqbench.inputs.sheets import CsvFile
from uqbench.messages.errors import BadInput

KINDS: tuple[type[InputKind], ...] = (ClassifierOutputs, Images, Rows)
"""The first that knows a file reads it."""
StoredKind = Images | Rows
"""Those that a detector can hold."""


def kind_of(inputs: np.ndarray) -> type[InputKind]:
    return next(kind for kind in KINDS if kind.holds(inputs))


def open_user_data(path: Path, **how: Any) -> FileReader:
    """List a folder, a CSV, an npz or a text file, without decoding any input. See `Reading`."""
    reading, suffix = Reading(path, **how), path.suffix.lower()
    try:
        if not path.exists():
            raise BadInput(f"{path} does not exist.")
        content: Any = path
        if not path.is_dir() and suffix in (*tables.SUFFIXES, ".npz"):
            content = Archive(path) if suffix == ".npz" else CsvFile(reading)
        for kind in KINDS:
            if isinstance(reader := kind.reader(reading, content), FileReader):
                return reader
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    raise BadInput(f"{path} is not a folder of images, nor a .csv, .tsv, .npz or .txt file.")


def load_together(readers: Iterable[Reader], kind: InputKind) -> None:
    """Read several, so that one error lists the bad inputs of them all."""
    lists = []
    for reader in readers:
        try:
            reader.load(reader.splits[0], kind)
        except UnreadableInputs as error:
            lists.append(str(error))
    if lists:
        raise UnreadableInputs("\n".join(lists))
