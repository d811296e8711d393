"""Which device runs the work."""

import os
import platform
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from uqbench.messages.errors import BadInput

# What the driver leaves on Linux, in WSL and on Windows.
NVIDIA_FILES = [
    Path("/dev/nvidiactl"),
    Path("/proc/driver/nvidia/version"),
    Path("/usr/lib/wsl/lib/nvidia-smi"),
    Path("C:/Windows/System32/nvidia-smi.exe"),
]


class ThisProcess:
    shares_a_gpu = False
    """With other workers, which lengthens whatever it times."""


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
            why = unused_gpu() if device.type == "cuda" else ""
            raise BadInput(f"PyTorch finds no device {name!r} on this machine.{why}")
    return device


def scoring_device(device: torch.device) -> torch.device:
    """Scores need float64, which MPS lacks."""
    return torch.device("cpu") if device.type == "mps" else device


def unused_gpu() -> str:
    """If the machine has an NVIDIA GPU that PyTorch cannot use: why, and the remedy."""
    if torch.cuda.is_available() or not any(path.exists() for path in NVIDIA_FILES):
        return ""
    start = " This machine has an NVIDIA GPU, but"
    if torch.version.cuda is None:
        return (
            f"{start} PyTorch {torch.__version__} was built without CUDA. Install a CUDA build "
            "from https://pytorch.org/get-started/locally/."
        )
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        return f"{start} CUDA_VISIBLE_DEVICES={visible!r} hides it. Unset that to use it."
    return (
        f"{start} PyTorch cannot start it. This build needs a driver for CUDA {torch.version.cuda}:"
        " compare that with what nvidia-smi prints. Update the driver, or install a build for it "
        "from https://pytorch.org/get-started/locally/."
    )


def device_line(devices: Sequence[str], *, asked: bool) -> str:
    """For the terminal. `asked` says that the user chose them."""
    names = list(dict.fromkeys(devices))
    return f"Device: {', '.join(names)}.{'' if asked or names != ['cpu'] else unused_gpu()}"


@contextmanager
def precision(*, training: bool) -> Iterator[None]:
    """Fix what float32 means, whatever a plugin or a caller has set.

    Training keeps PyTorch's default of TF32 convolutions on CUDA. Scores do not, since they must
    agree between batches and between machines.
    """
    backends: Any = torch.backends
    convolutions = [backends.cudnn.conv, backends.cudnn.rnn]
    others = [
        backends.cuda.matmul,
        *(getattr(backends.mkldnn, x) for x in ("matmul", "conv", "rnn")),
    ]
    earlier = [(each, each.fp32_precision) for each in convolutions + others]
    # PyTorch has two sets of switches, and refuses to read the older while they disagree.
    products, tf32 = "highest", True
    with suppress(RuntimeError):
        products = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        tf32 = backends.cudnn.allow_tf32
    torch.set_float32_matmul_precision("highest")
    backends.cudnn.allow_tf32 = training
    for each, _ in earlier:
        each.fp32_precision = "tf32" if training and each in convolutions else "ieee"
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(products)
        backends.cudnn.allow_tf32 = tf32
        for each, value in earlier:
            each.fp32_precision = "none"  # which inherits, as it may have done before
            if each.fp32_precision != value:
                each.fp32_precision = value


def synchronize(device: torch.device) -> None:
    """Wait for queued work, so that a clock reading includes it."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    elif device.type == "mps":
        torch.mps.synchronize()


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
