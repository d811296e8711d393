"""The kinds of input that uqbench stores, and opening a user's files as whichever they hold."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.inputs import tables
from uqbench.inputs.archives import Archive
from uqbench.inputs.catalogue import FileReader, UnreadableInputs
from uqbench.inputs.folders import Folder
from uqbench.inputs.images.kind import Images
from uqbench.inputs.kind import InputKind
from uqbench.inputs.outputs.kind import ClassifierOutputs
from uqbench.inputs.reader import Reader, Reading
from uqbench.inputs.rows.kind import Rows
from uqbench.inputs.sheets import CsvFile
from uqbench.inputs.text.kind import Texts
from uqbench.messages.errors import BadInput

KINDS: tuple[type[InputKind], ...] = (ClassifierOutputs, Images, Texts, Rows)
"""The first that knows a file reads it."""
StoredKind = Images | Texts | Rows
"""Those that a detector can hold."""


def kind_of(inputs: np.ndarray) -> type[InputKind]:
    return next(kind for kind in KINDS if kind.holds(inputs))


def open_user_data(path: Path, **how: Any) -> FileReader:
    """List a folder, a table, an npz or a text file, without decoding any input. See `Reading`."""
    reading = Reading(path, **how)
    try:
        content = _content(reading)
        # A column of texts that is named is meant, even beside one of image files.
        texts = reading.expected is Texts or (reading.text and isinstance(content, CsvFile))
        for kind in sorted(KINDS, key=lambda each: not (texts and each is Texts)):
            if isinstance(reader := kind.reader(reading, content), FileReader):
                return reader
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    raise BadInput(f"{path} is not a folder, a table such as a .csv, an .npz or a .txt file.")


def _content(reading: Reading) -> Any:
    path, suffix = reading.path, reading.path.suffix.lower()
    if reading.frame is not None:
        return CsvFile(reading)
    if not path.exists():
        raise BadInput(f"{path} does not exist.")
    if path.is_dir():
        return Folder(reading)
    if tables.is_table(path):
        return CsvFile(reading)
    return Archive(path) if suffix == ".npz" else path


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
