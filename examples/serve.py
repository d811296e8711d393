"""python serve.py DETECTOR IMAGE...   It needs only onnxruntime, NumPy and Pillow."""

import json
import sys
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


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    detector = json.loads((folder / "detector.json").read_bytes())
    session = onnxruntime.InferenceSession(folder / "detector.onnx")
    names = ["prediction", "confidence", "uncertainty", "accepted"]
    for path in sys.argv[2:]:
        batch = preprocessed(path, detector["preprocessing"])[None]
        outputs = session.run(names, {"inputs": batch})
        row = {name: values[0].item() for name, values in zip(names, outputs, strict=True)}
        row["prediction"] = detector["classes"][row["prediction"]]
        print(json.dumps({"path": path} | row), flush=True)
