"""Places365's validation images as a test split: 36,500 scenes at 256×256 pixels."""

from pathlib import Path

from ._files import damaged
from ._photos import Photos


class Places365(Photos):
    name = "places365"
    credit = "Zhou, Lapedriza, Khosla, Oliva and Torralba; for non-commercial research only"

    def image_files(self, split: str) -> dict[Path, str]:
        from torchvision.datasets import Places365 as Reader  # which takes seconds

        folder = self.downloaded(
            split,
            "places365/val_256",
            lambda root: Reader(root / "places365", "val", small=True, download=True),
        ).parent
        try:
            reader = Reader(folder, "val", small=True)
        except RuntimeError as error:
            raise damaged(folder, "a list is missing, or its checksum is wrong") from error
        names = {label: name.split("/", 2)[2] for name, label in reader.class_to_idx.items()}
        return {Path(file): names[label] for file, label in reader.imgs}
