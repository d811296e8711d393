"""Which device runs the work."""

import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from uqbench.errors import BadInput


def choose_device(name: str | None, *, here: bool = True) -> torch.device:
    """CUDA if there is one, else the CPU. With `here` off, the device is on another machine."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|mps|cuda(:(0|[1-9]\d?))?", name.lower()):
        raise BadInput(f"Unknown device {name!r}. Choose from: cpu, cuda, cuda:N, mps.")
    device = torch.device(name.lower())
    if here and device.type != "cpu":
        backend = torch.get_device_module(device)
        if not backend.is_available() or (device.index or 0) >= backend.device_count():
            raise BadInput(f"PyTorch finds no device {name!r} on this machine.")
    return device


def scoring_device(device: torch.device) -> torch.device:
    """Scores need float64, which MPS lacks."""
    return torch.device("cpu") if device.type == "mps" else device


@contextmanager
def precision(*, training: bool) -> Iterator[None]:
    """Fix what float32 means, whatever a plugin or a caller has set.

    Training keeps PyTorch's default of TF32 convolutions on CUDA. Scores do not, since they must
    agree between batches and between machines.
    """
    earlier = torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = training
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(earlier[0])
        torch.backends.cudnn.allow_tf32 = earlier[1]


def synchronize(device: torch.device) -> None:
    """Wait for queued work, so that a clock reading includes it."""
    if device.type != "cpu":
        torch.get_device_module(device).synchronize()


def describe_hardware(device: torch.device) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = found[1] if found else platform.processor() or platform.machine()
    text = (
        f"{processor}, {torch.get_num_threads()} of {os.cpu_count()} threads, {platform.system()}"
    )
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}; {text}"
    return text if device.type == "cpu" else f"{device.type.upper()}; {text}"
