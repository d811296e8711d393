"""CINIC-10's images from ImageNet: CIFAR-10's classes and size, from another source."""

from pathlib import Path

from ._files import StoredOnly
from ._photos import Photos, by_class_folder, unpack
from .cifar import CIFAR10

MAKERS = "Darlow, Crowley, Antoniou and Storkey, from ImageNet and under its terms"


class CINIC10(Photos):
    """Without its copies of CIFAR-10, which a classifier of CIFAR-10 has been trained on."""

    name = "cinic10"
    splits = ("train", "validation", "test")
    class_names = CIFAR10.class_names
    credit = f"{MAKERS}; without its copies of CIFAR-10, which leaves 70,000 images in each split"
    defaults = CIFAR10.defaults
    url = "https://datashare.ed.ac.uk/bitstream/handle/10283/3192/CINIC-10.tar.gz"
    md5 = "6ee4d0c996905fe93221de577967a372"

    def image_files(self, split: str) -> dict[Path, str]:
        folder = self.downloaded(
            split, "CINIC-10", lambda root: unpack(self.url, self.md5, root / "CINIC-10")
        )
        # ImageNet's files are named like n02690373_1038.png, and the others cifar10-test-3.png.
        return by_class_folder(folder / {"validation": "valid"}.get(split, split), "n*.png")


class CINIC10Part(StoredOnly):
    name = "cinic10-part"
    class_names = CIFAR10.class_names
    credit = f"A part of CINIC-10: 2,000 of its ImageNet images, with noisy labels. {MAKERS}"
