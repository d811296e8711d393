"""Your own images from folder to decisions, with the commands that a user would type.

    python -m uqbench.benchmarks.speed.own_data demonstration [--out DIR]
    python -m uqbench.benchmarks.speed.own_data memory [--out DIR]

`demonstration` runs, exports and predicts on 3,000 CIFAR-10 images with a pretrained ResNet-18. It
exits with 1 if that takes over 6 minutes, or if the detector does not keep 0.95 ± 0.03 of 1,000
unseen images. `memory` trains on 50,000 image files at 224 pixels, and exits with 1 if the run's
processes together need 4 GB. It needs Linux and 8 GB of disk. Both start from an empty cache.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from uqbench import load_run
from uqbench.experiment.registered import Registered
from uqbench.plugins.registry import load_registry
from uqbench.training.devices import describe_hardware

KEEP, KEEP_TOLERANCE = 0.95, 0.03
MAX_SECONDS = 360
MAX_BYTES = 4e9


def write_images(dataset: str, split: str, count: int, folder: Path, by_class: bool) -> None:
    """A seeded sample of a built-in data set, as PNG files."""
    origin = Registered(load_registry().datasets[dataset]())
    data = origin.stored(split)
    for row in np.random.RandomState(0).permutation(len(data.inputs))[:count]:
        place = folder
        if by_class and data.labels is not None and data.class_names:
            place = folder / data.class_names[data.labels[row]]
        place.mkdir(parents=True, exist_ok=True)
        Image.fromarray(data.inputs[row]).save(place / f"{row}.png", compress_level=0)


def uqbench(arguments: str, folder: Path) -> tuple[float, int]:
    """Run a command. Returns its seconds, and the sum of its processes' peak resident bytes."""
    print(f"$ uqbench {arguments}", flush=True)
    command = [sys.executable, "-m", "uqbench", *shlex.split(arguments)]
    environment = os.environ | {"UQBENCH_CACHE": str(folder / "cache")}
    started = time.monotonic()
    with subprocess.Popen(command, cwd=folder, env=environment) as process:
        peak = peak_until_done(process)
    return time.monotonic() - started, peak


def peak_until_done(process: subprocess.Popen[bytes]) -> int:
    """The sum of its processes' peak resident bytes. Exits if it fails."""
    peaks = {process.pid: 0}
    while process.poll() is None:
        record_peaks(peaks)
        time.sleep(0.1)
    if process.returncode:
        sys.exit(f"The command ended with {process.returncode}.")
    return sum(peaks.values())


def record_peaks(peaks: dict[int, int]) -> None:
    """Linux's high-water marks of these processes and their children. Mapped files count."""
    for file in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError, KeyError):  # it has just ended, or is the kernel's
            status = dict(line.split(":", 1) for line in file.read_text().splitlines())
            if int(status["Pid"]) in peaks or int(status["PPid"]) in peaks:
                peaks[int(status["Pid"])] = 1024 * int(status["VmHWM"].split()[0])


def demonstration(folder: Path) -> bool:
    write_images("cifar10", "train", 3000, folder / "cifar10-photos", by_class=True)
    write_images("svhn", "test", 500, folder / "svhn-photos", by_class=False)
    write_images("cifar100", "test", 500, folder / "cifar100-photos", by_class=False)
    write_images("cifar10", "test", 1000, folder / "incoming", by_class=True)
    commands = [
        "run --train cifar10-photos --ood svhn-photos --ood cifar100-photos "
        "--backbone resnet18.a1_in1k --out report",
        f"export report --keep {KEEP} --out detector",
        "predict detector incoming --out decisions.csv",
    ]
    seconds = [uqbench(command, folder)[0] for command in commands]
    decisions = pd.read_csv(folder / "decisions.csv")
    kept = decisions["accepted"].mean()
    right = decisions["prediction"] == [Path(path).parent.name for path in decisions["path"]]
    parts = " + ".join(f"{part:.0f}" for part in seconds)
    print(f"Time: {parts} = {sum(seconds):.0f} s (target: {MAX_SECONDS} s at most)")
    print(f"Kept: {kept:.3f} of {len(decisions)} unseen images (target: {KEEP} ± {KEEP_TOLERANCE})")
    print(f"Accuracy on them: {right.mean():.3f}")
    return sum(seconds) <= MAX_SECONDS and round(abs(kept - KEEP), 6) <= KEEP_TOLERANCE


def memory(folder: Path) -> bool:
    if sys.platform != "linux":
        sys.exit("Measuring memory needs Linux.")
    write_images("cifar10", "train", 50_000, folder / "cifar10-photos", by_class=True)
    write_images("svhn", "test", 500, folder / "svhn-photos", by_class=False)
    # The cheapest network that takes every pixel, since the data's memory is what is measured.
    seconds, peak = uqbench(
        "run --train cifar10-photos --ood svhn-photos --size 224 --backbone mlp --epochs 1 "
        "--methods softmax --out report",
        folder,
    )
    splits = load_run(folder / "report").record.benchmarks["cifar10-photos"].splits
    decoded = sum(file.stat().st_size for file in (folder / "cache/images").rglob("*.pixels"))
    print(f"Images: {sum(split.count for split in splits.values()):,}, in {seconds:.0f} s")
    print(f"Decoded: {decoded / 1e9:.2f} GB on disk")
    print(f"Memory: {peak / 1e9:.2f} GB (target: under {MAX_BYTES / 1e9:.0f} GB)")
    return peak < MAX_BYTES


def main() -> None:
    measurements = {"demonstration": demonstration, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=measurements)
    parser.add_argument("--out", type=Path, help="A new folder in which to keep all files.")
    arguments = parser.parse_args()
    if arguments.out and arguments.out.exists():
        parser.error(f"{arguments.out} exists, and the measurement must start from nothing.")
    with tempfile.TemporaryDirectory() as scratch:
        met = measurements[arguments.measurement]((arguments.out or Path(scratch)).absolute())
    print(f"Hardware: {describe_hardware(torch.device('cpu'))}")
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
