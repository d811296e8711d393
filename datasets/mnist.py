"""MNIST, and the data sets in its format: 28×28 grey images in ten classes."""

import zlib
from typing import Any, ClassVar
from zipfile import BadZipFile

import numpy as np

from uqbench import Data, Dataset, data_folder

from ._files import damaged, torchvision_files


class MNIST(Dataset):
    name = "mnist"
    credit = "LeCun, Cortes and Burges"
    defaults: ClassVar[dict[str, Any]] = {"validation_size": 5000}
    torchvision_name = "MNIST"

    def load(self, split: str) -> Data:
        import torchvision  # which takes seconds

        reader = getattr(torchvision.datasets, self.torchvision_name)
        folder = f"{self.torchvision_name}/raw"
        archives = {f"{folder}/{file}": md5 for file, md5 in reader.resources}
        unpacked = [archive.removesuffix(".gz") for archive in archives]
        torchvision_files(
            self.name,
            split,
            lambda root, download: reader(root, download=download),
            archives,
            unpacked,
        )
        try:
            dataset = reader(data_folder(), train=split == "train")
        except (RuntimeError, ValueError, TypeError, KeyError, AssertionError) as error:
            raise damaged(data_folder() / folder, error) from error
        return Data(dataset.data.numpy(), dataset.targets.numpy())


class FashionMNIST(MNIST):
    name = "fashion-mnist"
    credit = "Xiao, Rasul and Vollgraf (Zalando)"
    class_names = (
        "T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag",
        "ankle boot",
    )  # fmt: skip
    torchvision_name = "FashionMNIST"


class KMNIST(MNIST):
    name = "kmnist"
    credit = "Clanuwat et al., Center for Open Data in the Humanities"
    class_names = ("o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo")
    torchvision_name = "KMNIST"


class NegativeMNIST(Dataset):
    name = "negative-mnist"
    splits = ("test",)
    credit = f"The test images of MNIST ({MNIST.credit}), with black and white exchanged"

    def load(self, split: str) -> Data:
        file = data_folder() / f"{MNIST.name}-{split}.npz"
        if not file.exists():
            return Data(255 - MNIST().load(split).inputs)
        try:
            with np.load(file) as arrays:
                return Data(255 - arrays["images"])
        except (OSError, ValueError, KeyError, EOFError, BadZipFile, zlib.error) as error:
            raise damaged(file, error) from error
