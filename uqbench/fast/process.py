"""Settings that hold for a whole process."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

# From glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
TINY_STEP = 2**22  # weights times inputs, under which a second thread gains nothing


def prepare_process() -> None:
    """Make glibc keep freed tensors' memory for the next step. Elsewhere, do nothing.

    By default glibc hands large blocks back to the kernel, so that every step pays a page fault
    for each 4 KiB of its activations.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    if not libc.mallopt(M_MMAP_THRESHOLD, 2**27):
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)  # the most that older versions allow
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def threads_for(model: nn.Module, batch_size: int) -> Iterator[None]:
    """One for a tiny network, where waking another takes longer than its share of the work."""
    weights, threads = [*model.parameters()], torch.get_num_threads()
    # A convolution uses its weights at every position.
    dense = all(each.is_cpu for each in weights) and not any(
        isinstance(each, nn.modules.conv._ConvNd) for each in model.modules()
    )
    if threads == 1 or not dense or batch_size * sum(map(torch.numel, weights)) >= TINY_STEP:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
