"""Tiny ImageNet: 200 of ImageNet's classes at 64×64 pixels."""

from functools import partial
from pathlib import Path

from ._files import damaged
from ._photos import Photos, by_class_folder, unpack

VALIDATION_FROM = 450  # Each class's training images are numbered from 0 to 499.


class TinyImageNet(Photos):
    """Its own test images have no labels, so its `val` folder is the test split."""

    name = "tiny-imagenet"
    splits = ("train", "validation", "test")
    credit = (
        "Stanford's CS231n, from ImageNet and under its terms; 10,000 test images, so any fewer "
        "are a subset: 7,793 test and 1,000 validation images are OpenOOD's selection from them, "
        "with no class in both"
    )
    url = "http://cs231n.stanford.edu/tiny-imagenet-200.zip"
    md5 = "90528d7ca1a48142e341f4ef8d21d0de"

    def image_files(self, split: str) -> dict[Path, str]:
        folder = self.downloaded(split, "tiny-imagenet-200", partial(unpack, self.url, self.md5))
        try:
            if split == "test":
                lines = (folder / "val/val_annotations.txt").read_text("utf-8").splitlines()
                rows = [line.split() for line in lines if line.strip()]
                return {folder / "val/images" / file: name for file, name, *_ in rows}
            return {
                file: name
                for file, name in by_class_folder(folder / "train", "images/*.JPEG").items()
                if (int(file.stem.rpartition("_")[2]) < VALIDATION_FROM) == (split == "train")
            }
        except (OSError, ValueError) as error:
            raise damaged(folder, error) from error
