"""Opens whatever `--train` or `--ood` names."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from uqbench.inputs import tables
from uqbench.inputs.archives import open_archive
from uqbench.inputs.images.folders import open_folder
from uqbench.inputs.images.lists import open_list
from uqbench.inputs.reader import Reader, Reading, UnreadableInputs
from uqbench.inputs.sheets import open_sheet
from uqbench.interface.preprocessing import Geometry
from uqbench.messages.errors import BadInput


def open_user_data(
    path: Path,
    *,
    labelled: bool,
    group: str | None = None,
    skip_bad: bool = False,
    columns: Sequence[str] | None = None,
    logits: bool = True,
    root: Path | None = None,
    width: int | None = None,
) -> Reader:
    """List a folder, a CSV, an npz or a text file of images, without decoding any image.

    Data that is not `labelled` has the one split "test". `group` is a column, or a regular
    expression for file names. `columns` picks and orders the features of a CSV by name. Turn
    `logits` off to read an npz's images or features as data, even if it has logits. The paths in
    a text file start from `root`, and by default from the file's folder. `width` is the number
    of features that a model takes, where they have no names.
    """
    reading = Reading(path, labelled, group, skip_bad, columns, logits, root, width)
    try:
        if path.is_dir():
            return open_folder(reading)
        if not path.exists():
            raise BadInput(f"{path} does not exist.")
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    if path.suffix.lower() in tables.SUFFIXES:
        return open_sheet(reading)
    if path.suffix.lower() == ".npz":
        return open_archive(reading)
    if path.suffix.lower() == ".txt":
        return open_list(reading)
    raise BadInput(f"{path} is not a folder of images, nor a .csv, .tsv, .npz or .txt file.")


def load_together(sources: Iterable[Reader], geometry: Geometry | None) -> None:
    """Read several sources, so that one error lists the bad inputs of them all."""
    lists = []
    for source in sources:
        try:
            source.load(source.splits[0], geometry)
        except UnreadableInputs as error:
            lists.append(str(error))
    if lists:
        raise UnreadableInputs("\n".join(lists))
