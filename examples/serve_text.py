"""python serve_text.py DETECTOR < texts.txt   It needs only onnxruntime, NumPy and tokenizers."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    detector = json.loads((folder / "detector.json").read_bytes())
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))  # which cuts long texts
    session = onnxruntime.InferenceSession(folder / "detector.onnx")
    names = ["prediction", "confidence", "uncertainty", "accepted"]
    for text in map(str.strip, sys.stdin):
        tokens = tokenizer.encode(detector["preprocessing"]["prefix"] + text).ids
        # In a batch of several texts, the shorter are padded with -1.
        outputs = session.run(names, {"inputs": np.array([tokens or [-1]], np.int64)})
        row = {name: values[0].item() for name, values in zip(names, outputs, strict=True)}
        row["prediction"] = detector["classes"][row["prediction"]]
        print(json.dumps({"text": text} | row), flush=True)
