"""Finding, checking and downloading the files of a data set."""

import contextlib
import io
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from http.client import HTTPException
from pathlib import Path

from uqbench import BadInput, Data, Dataset, DataUnavailable, data_folder, offline
from uqbench.store.locks import lock_on

SILENCE_SECONDS = 5  # after which a server counts as unreachable


class StoredOnly(Dataset):
    """A data set without a download. The engine reads its npz file, if that is there."""

    splits = ("test",)

    def load(self, split: str) -> Data:
        raise DataUnavailable(f"{self.name} has no download, so {_as_npz(self.name, split)}.")


def _as_npz(name: str, split: str) -> str:
    return (
        f"save it as {name}-{split}.npz (`images` as uint8, and `labels`) in the folder that "
        "UQBENCH_DATA names"
    )


def download(
    name: str,
    split: str,
    fetch: Callable[[Path], object],
    done: Callable[[], bool],
    by_hand: str = "",
) -> None:
    """Run `fetch` on an empty folder, and move its files to the data folder once all are whole."""
    root = data_folder()
    remedy = f"Run again with a network, or {by_hand or _as_npz(name, split)}."
    if offline():
        raise DataUnavailable(
            f"{name} is not on disk, and UQBENCH_OFFLINE forbids downloads. {remedy}"
        )
    with _writing_to(root), lock_on(root / f".{name}.lock"):
        if done():  # by another process, while this one waited
            return
        with tempfile.TemporaryDirectory(prefix=".download-", dir=root) as staging:
            print(f"Downloading {name}", file=sys.stderr, flush=True)
            earlier_timeout = socket.getdefaulttimeout()
            socket.setdefaulttimeout(SILENCE_SECONDS)
            try:
                # In a log, torchvision's bar would be thousands of lines.
                with _quiet_unless_terminal():
                    fetch(Path(staging))
            except (OSError, RuntimeError, HTTPException) as error:
                cause = str(error).strip().splitlines()[-1].rstrip(".")
                raise DataUnavailable(
                    f"{name} could not be downloaded ({cause}). {remedy}"
                ) from error
            finally:
                socket.setdefaulttimeout(earlier_timeout)
            _move_into(Path(staging), root)


def _move_into(source: Path, folder: Path) -> None:
    """A new subfolder moves in one step, so it is never seen with only some of its files."""
    for path in list(source.iterdir()):
        if not (folder / path.name).exists():
            path.rename(folder / path.name)
        elif path.is_dir():
            _move_into(path, folder / path.name)


@contextlib.contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise BadInput(f"Cannot write to the data folder {folder}: {error.strerror}.") from error


def _quiet_unless_terminal() -> contextlib.AbstractContextManager[object]:
    return (
        contextlib.nullcontext()
        if sys.stderr.isatty()
        else contextlib.redirect_stderr(io.StringIO())
    )


def damaged(path: Path, cause: object) -> BadInput:
    return BadInput(f"{path} is damaged ({cause}). Remove it, and it will be downloaded again.")


def torchvision_files(
    name: str,
    split: str,
    open_at: Callable[[Path, bool], object],
    archives: dict[str, str],
    unpacked: list[str],
) -> None:
    """Make sure of the `unpacked` files, from `archives` (path to md5) on disk or by download.

    `open_at(root, download)` is the torchvision class.
    """
    from torchvision.datasets.utils import check_md5

    root = data_folder()

    def done() -> bool:
        return all((root / file).exists() for file in unpacked)

    if done():
        return
    present = [root / file for file in archives if (root / file).exists()]
    for path in present:
        if not check_md5(path, archives[path.relative_to(root).as_posix()]):
            raise damaged(path, "its checksum is wrong")
    if len(present) == len(archives):
        with _writing_to(root), lock_on(root / f".{name}.lock"):
            open_at(root, True)  # which finds the archives, and only unpacks them
    else:
        download(name, split, lambda staging: open_at(staging, True), done)
