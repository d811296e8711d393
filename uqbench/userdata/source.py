"""Opens whatever `--train` or `--ood` names."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from uqbench.data.preprocessing import Geometry
from uqbench.errors import BadInput
from uqbench.userdata import tables
from uqbench.userdata.archives import open_archive
from uqbench.userdata.catalogue import Request, Source, UnreadableInputs
from uqbench.userdata.folders import open_folder
from uqbench.userdata.sheets import open_sheet

__all__ = ["Source", "load_together", "open_source"]


def open_source(
    path: Path,
    *,
    labelled: bool,
    group: str | None = None,
    skip_bad: bool = False,
    columns: Sequence[str] | None = None,
) -> Source:
    """List a folder, a CSV or an npz, without decoding any image.

    Data that is not `labelled` has the one split "test". `group` is a column, or a regular
    expression for file names. `columns` picks and orders the features of a CSV by name.
    """
    request = Request(path, labelled, group, skip_bad, columns)
    try:
        if path.is_dir():
            return open_folder(request)
        if not path.exists():
            raise BadInput(f"{path} does not exist.")
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    if path.suffix.lower() in tables.SUFFIXES:
        return open_sheet(request)
    if path.suffix.lower() == ".npz":
        return open_archive(request)
    raise BadInput(f"{path} is not a folder of images, a .csv or .tsv table, or an .npz archive.")


def load_together(sources: Iterable[Source], geometry: Geometry | None) -> None:
    """Read several sources, so that one error lists the bad inputs of them all."""
    lists = []
    for source in sources:
        try:
            source.load(source.splits[0], geometry)
        except UnreadableInputs as error:
            lists.append(str(error))
    if lists:
        raise UnreadableInputs("\n".join(lists))
