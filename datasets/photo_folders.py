"""Class folders of photographs, which the user puts under `photos/` in the data folder."""

from pathlib import Path

from uqbench import DataUnavailable, data_folder

from ._photos import Photos, by_class_folder


class PhotoFolder(Photos):
    def image_files(self, split: str) -> dict[Path, str]:
        folder = data_folder() / "photos" / self.name
        if files := by_class_folder(folder, "*.[jJ][pP]*[gG]"):
            return files
        raise DataUnavailable(
            f"{self.name} has no download. Put its JPEG files in {folder}, in a folder for each "
            "class. UQBENCH_DATA names the data folder."
        )


class TrashNet(PhotoFolder):
    name = "trashnet"
    splits = ("train",)
    credit = "Thung and Yang; MIT licence"


class ImageNetPart(PhotoFolder):
    name = "imagenet-part"
    credit = (
        "A part of ImageNet: 1,300 of its 50,000 validation images, which are easier than the "
        "whole. Russakovsky et al.; for non-commercial use only"
    )


class NINCOPart(PhotoFolder):
    name = "ninco-part"
    credit = (
        "A part of NINCO: 197 images in 5 of its 64 classes. Bitterwolf, Müller and Hein, from "
        "Caltech-101 by Fei-Fei, Fergus and Perona"
    )
