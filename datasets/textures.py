"""The Describable Textures Dataset: 5,640 photographs in 47 classes, all used as one test split."""

from pathlib import Path

from ._files import StoredOnly
from ._photos import Photos, by_class_folder


class Textures(Photos):
    name = "textures"
    credit = "Cimpoi, Maji, Kokkinos, Mohamed and Vedaldi; for research only"

    def image_files(self, split: str) -> dict[Path, str]:
        from torchvision.datasets import DTD  # which takes seconds

        folder = self.downloaded(split, "dtd/dtd/images", lambda root: DTD(root, download=True))
        return by_class_folder(folder, "*.jpg")


class TexturesPart(StoredOnly):
    name = "textures-part"
    credit = f"A part of Textures: 10 of its 47 classes, at 32 pixels. {Textures.credit}"
