"""Post-hoc methods on synthetic outputs of ImageNet's shape, which stay in mapped files."""

import math
import os
import tempfile
from contextlib import redirect_stderr
from importlib import import_module
from io import StringIO
from pathlib import Path

import numpy as np
import torch

import uqbench

from .given_network import require_whole
from .timing import Work

METHODS = ["energy", "knn", "mahalanobis++", "vim"]
TESTED, CHUNK = 1000, 5000


def compared(count: int, width: int, classes: int, plain: bool = False) -> Work:
    """With `plain`, covariances are whole products in float64, and oneDNN is left out."""
    if plain:
        products = import_module("uqbench.methods._products")
        vars(products).update(ONE_DNN=False, LONG=math.inf, BAND=width)
    folder = tempfile.TemporaryDirectory(prefix="uqbench-speed-")  # lives as long as the work
    compare, root, draws = uqbench.compare, Path(folder.name), torch.Generator().manual_seed(0)
    means = torch.randn(classes, width, generator=draws)
    head = means * 20 / width, torch.zeros(classes)

    def outputs(name: str, rows: int, strength: float) -> uqbench.Outputs:
        labels, files = torch.arange(rows) % classes, [root / f"{name}-{x}" for x in "fl"]
        with files[0].open("wb") as of_features, files[1].open("wb") as of_logits:
            for own in labels.split(CHUNK):
                noise = torch.randn(len(own), width, generator=draws)
                features = (strength * means[own] + noise).relu()
                features.numpy().tofile(of_features)
                (features @ head[0].T).numpy().tofile(of_logits)
        mapped = [torch.from_numpy(np.memmap(x, "f4", "c")).view(rows, -1) for x in files]
        return uqbench.Outputs(mapped[0], mapped[1], labels)

    train, test = outputs("train", count, 1), outputs("test", TESTED, 1)
    ood = {"faint": outputs("ood", TESTED, 0.9)}

    def work() -> None:
        os.environ["UQBENCH_CACHE"] = folder.name
        with redirect_stderr(StringIO()):
            run = compare(train=train, test=test, ood=ood, head=head, methods=METHODS, device="cpu")
        require_whole(run)

    return work
