"""The memory and disk that serving one detector takes, with PyTorch and with onnxruntime.

    python -m uqbench.benchmarks.speed.serving

It exports `knn` on a pretrained ResNet-18 and 300 TrashNet photos. Then `uqbench predict` and
examples/serve.py each decide on 60 others. It exits with 1 if their decisions differ, or if the
script takes a third of the command's memory or more. It needs Linux and a checkout.
"""

import argparse
import io
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from packaging.requirements import Requirement

from uqbench.plugins.registry import load_registry
from uqbench.training.devices import describe_hardware

from .own_data import peak_until_done, uqbench

SCRIPT = Path(__file__).resolve().parents[2] / "examples/serve.py"


def copy_photos(dataset: str, places: list[tuple[Path, int]]) -> None:
    """So many into each place's class folders, from one seeded order."""
    source = load_registry().datasets[dataset]()
    files = list((source.image_files(source.splits[0]) or {}).items())
    order = iter(np.random.RandomState(0).permutation(len(files)))
    for place, count in places:
        for _ in range(count):
            file, name = files[next(order)]
            (place / name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, place / name)


def output_and_peak(arguments: list[str | Path]) -> tuple[io.StringIO, int]:
    """Of Python with these arguments. A child's `ru_maxrss` would start at this process's own."""
    with tempfile.TemporaryFile("w+") as output:
        with subprocess.Popen([sys.executable, *arguments], stdout=output) as process:
            peak = peak_until_done(process)
        output.seek(0)
        return io.StringIO(output.read()), peak


def installed_bytes(names: list[str]) -> dict[str, int]:
    """By package, the size of these and of all that they require."""
    sizes: dict[str, int] = {}
    waiting, seen = [(name, "") for name in names], set(names)
    while waiting:
        name, extra = waiting.pop()
        package = metadata.distribution(name)
        files = [Path(str(file.locate())) for file in package.files or ()]
        sizes[package.name] = sum(file.stat().st_size for file in files if file.is_file())
        for need in map(Requirement, package.requires or ()):
            applies = need.marker is None or need.marker.evaluate({"extra": extra})
            if applies and str(need) not in seen:
                seen.add(str(need))
                waiting += [(need.name, each) for each in ("", *need.extras)]
    return sizes


def measure(folder: Path) -> bool:
    copy_photos("trashnet", [(folder / "parts", 300), (folder / "incoming", 60)])
    copy_photos("ninco-part", [(folder / "scrap", 30)])
    network = "--backbone resnet18.a1_in1k --methods knn"
    uqbench(f"run --train parts --ood scrap {network} --out report", folder)
    uqbench("export report --method knn --onnx --out detector", folder)
    detector, images = folder / "detector", sorted(folder.glob("incoming/*/*"))
    table, heavy = output_and_peak(["-m", "uqbench", "predict", detector, *images, "--device=cpu"])
    lines, light = output_and_peak([SCRIPT, detector, *images])
    ours, served = pd.read_csv(table), pd.read_json(lines, lines=True, precise_float=True)
    same = ours[["prediction", "accepted"]].eq(served[["prediction", "accepted"]]).all(axis=1)
    difference = (served["uncertainty"] / ours["uncertainty"] - 1).abs().max()
    print(
        f"Equal decisions: {same.sum()} of {len(same)}. Uncertainties differ by {difference:.0e}."
    )
    for title, peak, names in (
        ("uqbench predict", heavy, ["uqbench"]),
        ("serve.py", light, ["onnxruntime", "numpy", "pillow"]),
    ):
        sizes = installed_bytes(names)
        cuda = sum(n for name, n in sizes.items() if name.startswith(("nvidia", "cuda", "triton")))
        print(
            f"{title}: {peak / 1e6:.0f} MB of memory, and {sum(sizes.values()) / 1e6:.0f} MB in "
            f"{len(sizes)} packages, of which {cuda / 1e6:.0f} MB are for CUDA"
        )
    print(f"detector.onnx: {(detector / 'detector.onnx').stat().st_size / 1e6:.0f} MB")
    return bool(same.all()) and light < heavy / 3


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    if sys.platform != "linux" or not SCRIPT.is_file():
        sys.exit("This measurement needs Linux, and a checkout of uqbench with its examples/.")
    with tempfile.TemporaryDirectory() as scratch:
        met = measure(Path(scratch))
    print(f"Hardware: {describe_hardware(torch.device('cpu'))}")
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
