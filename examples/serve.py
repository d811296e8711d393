"""python serve.py DETECTOR IMAGE_OR_CSV...   It needs only onnxruntime, NumPy and Pillow."""

import csv
import json
import re
import sys
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def preprocessed(file: str | IO[bytes], preprocessing: dict) -> np.ndarray:
    """An image of 8 bits a channel, as float32 (channels, height, width)."""
    geometry = preprocessing["geometry"]
    with Image.open(file) as opened:
        if opened.mode.startswith(("I", "F")):
            raise ValueError(f"{file} has more than 8 bits a channel.")
        image = ImageOps.exif_transpose(opened).convert("RGBA")
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    image = image.convert("L" if geometry["channels"] == 1 else "RGB")

    kept, own = np.array([geometry["width"], geometry["height"]]), np.array(image.size)
    size = np.floor(kept / geometry["crop_fraction"])
    if geometry["resize"] == "pad":
        size = np.maximum(1, np.round(own / max(own / size)))
    elif geometry["resize"] == "crop":
        size = size * own // min(own) if size[0] == size[1] else np.round(own / min(own / size))
    width, height = size.astype(int).tolist()
    image = image.resize((width, height), Image.Resampling[geometry["interpolation"].upper()])
    corner = np.where(size >= kept, np.round((size - kept) / 2), -((kept - size) // 2))
    pixels = np.atleast_3d(np.asarray(image.crop((*corner, *(corner + kept))))) / 255
    pixels = (pixels - preprocessing["mean"]) / preprocessing["deviation"]
    return pixels.transpose(2, 0, 1).astype(np.float32)


def features(row: dict[str, str], preprocessing: dict) -> np.ndarray:
    """A table's row, as text under the names in `columns`, as float32 (features,)."""
    encoding = preprocessing["encoding"]
    numbers, gaps, categories, others = [], [], [], []
    for column in encoding["columns"]:
        cell = unicodedata.normalize("NFKC", row[column["name"]].strip())
        cell = "" if cell.lower() in encoding["missing"] else cell
        cell = cell.lower() if len(cell) > 2 or cell.lower() == "no" else cell
        if "categories" in column:
            cell = re.sub(r"^(-?(?:0|[1-9]\d*))\.0+$", r"\1", cell)
            categories += [cell == each for each in column["categories"]]
            others.append(0 if cell in column["categories"] else column["other"])
        else:
            numbers.append(float({"": column["fill"], "true": 1, "false": 0}.get(cell, cell)))
            gaps += [not cell] * column["gaps"]
    values = np.array(numbers + gaps + categories + others, np.float32)
    return (values - np.float32(preprocessing["mean"])) / np.float32(preprocessing["deviation"])


def inputs(path: str, preprocessing: dict) -> Iterator[tuple[str, np.ndarray]]:
    if preprocessing["geometry"]:
        yield path, preprocessed(path, preprocessing)
        return
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        for number, row in enumerate(csv.DictReader(file), 1):
            row = {"_".join(name.casefold().split()): cell for name, cell in row.items()}
            yield f"{path}:{number}", features(row, preprocessing)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    detector = json.loads((folder / "detector.json").read_bytes())
    session = onnxruntime.InferenceSession(folder / "detector.onnx")
    names = ["prediction", "confidence", "uncertainty", "accepted"]
    for path, x in (x for file in sys.argv[2:] for x in inputs(file, detector["preprocessing"])):
        outputs = session.run(names, {"inputs": x[None]})
        row = {name: values[0].item() for name, values in zip(names, outputs, strict=True)}
        row["prediction"] = detector["classes"][row["prediction"]]
        print(json.dumps({"path": path} | row), flush=True)
