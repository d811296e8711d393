"""Data sets that are image files, which the engine decodes at the size that a benchmark needs."""

from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

from uqbench import Dataset, data_folder

from ._files import download


class Photos(Dataset):
    splits: ClassVar[tuple[str, ...]] = ("test",)

    def image_files(self, split: str) -> dict[Path, str]:
        """Each image's class."""
        raise NotImplementedError

    def downloaded(self, split: str, place: str, fetch: Callable[[Path], object]) -> Path:
        """The folder `place` in the data folder, which `fetch` makes in the folder it is given."""
        folder = data_folder() / place
        if not folder.is_dir():
            download(self.name, split, fetch, folder.is_dir, f"unpack it so that {folder} exists")
        return folder


def unpack(url: str, md5: str, folder: Path) -> None:
    from torchvision.datasets.utils import download_and_extract_archive  # which takes seconds

    download_and_extract_archive(url, folder, md5=md5, remove_finished=True)


def by_class_folder(folder: Path, pattern: str) -> dict[Path, str]:
    """The files that match in each subfolder, whose name is their class."""
    files = sorted(file for file in folder.glob(f"*/{pattern}") if not file.name.startswith("."))
    return {file: file.relative_to(folder).parts[0] for file in files}
