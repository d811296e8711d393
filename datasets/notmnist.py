"""The small notMNIST: 18,724 letters from A to J in many fonts, in MNIST's size."""

import zlib
from pathlib import Path

import numpy as np

from uqbench import Data, Dataset, data_folder

from ._files import damaged, download


class NotMNIST(Dataset):
    name = "notmnist"
    splits = ("test",)
    class_names = tuple("ABCDEFGHIJ")
    credit = "Yaroslav Bulatov"
    url = "http://yaroslavvb.com/upload/notMNIST/notMNIST_small.mat"

    def load(self, split: str) -> Data:
        file = data_folder() / "notMNIST_small.mat"
        if not file.exists():
            download(
                self.name, split, lambda staging: self._fetch(staging / file.name), file.exists
            )
        try:
            return _read(file)
        except OSError as error:
            raise damaged(file, error) from error

    def _fetch(self, file: Path) -> None:
        from torchvision.datasets.utils import download_url  # which takes seconds

        download_url(self.url, file.parent, file.name)
        _read(file)  # No checksum is published, so reading it is the check.


def _read(file: Path) -> Data:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    try:
        arrays = loadmat(file)
        images, labels = arrays["images"].transpose(2, 0, 1), arrays["labels"].ravel()
    except (MatReadError, ValueError, KeyError, TypeError, IndexError, zlib.error) as error:
        raise OSError(f"it is not notMNIST's MATLAB file: {error}") from error
    return Data(np.ascontiguousarray(images, dtype=np.uint8), labels.astype(np.int64))
