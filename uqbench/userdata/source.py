"""Opens whatever `--train` or `--ood` names."""

from collections.abc import Sequence
from pathlib import Path

from uqbench.errors import BadInput
from uqbench.userdata import tables
from uqbench.userdata.archives import open_archive
from uqbench.userdata.catalogue import Request, Source
from uqbench.userdata.folders import open_folder
from uqbench.userdata.sheets import open_sheet

__all__ = ["Source", "open_source"]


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
