"""CIFAR-10 and CIFAR-100: 32×32 colour photographs."""

from typing import Any, ClassVar

import numpy as np

from uqbench import Data, Dataset, data_folder

from ._files import damaged, torchvision_files


class CIFAR10(Dataset):
    name = "cifar10"
    credit = "Krizhevsky, Nair and Hinton"
    class_names: ClassVar[tuple[str, ...] | None] = (
        "airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck",
    )  # fmt: skip
    defaults: ClassVar[dict[str, Any]] = {"epochs": 20, "recipe": {"crop_padding": 4, "flip": True}}

    def load(self, split: str) -> Data:
        import torchvision  # which takes seconds

        reader = getattr(torchvision.datasets, self.name.upper())
        files = [file for file, _ in reader.train_list + reader.test_list] + [
            reader.meta["filename"]
        ]
        torchvision_files(
            self.name,
            split,
            lambda root, download: reader(root, download=download),
            {reader.filename: reader.tgz_md5},
            [f"{reader.base_folder}/{file}" for file in files],
        )
        try:
            # The files are pickles, which torchvision opens only if they have the official md5.
            dataset = reader(data_folder(), train=split == "train")
        except RuntimeError as error:
            raise damaged(data_folder() / reader.base_folder, "a checksum is wrong") from error
        return Data(dataset.data, np.array(dataset.targets))


class CIFAR100(CIFAR10):
    name = "cifar100"
    class_names = None
    defaults: ClassVar[dict[str, Any]] = CIFAR10.defaults | {
        "options": {"sngp": {"mean_field_factor": 7.5}}  # its authors' for this data
    }
